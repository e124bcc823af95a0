//! `clflow check`.

use clap::Args;
use clflow::file::Loader;

use crate::failure::Outcome;
use crate::options::Planned;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    planned: Planned,
}

pub fn main(arguments: &Arguments) -> Outcome {
    let (document, _) = arguments.planned.plan(Loader::new())?;
    let unbuilt = if arguments.planned.machine.is_some() { " (no kernel was built)" } else { "" };
    crate::say(format_args!("{}: ok{unbuilt}", document.path().display()));
    Ok(())
}
