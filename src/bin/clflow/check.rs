//! `clflow check`.

use clap::Args;
use clflow::file::Loader;
use clflow::view;

use crate::failure::Outcome;
use crate::options::Planned;

/// The most warnings to print.
const SHOWN: usize = 20;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    planned: Planned,
}

pub fn main(arguments: &Arguments) -> Outcome {
    let (document, plan) = arguments.planned.plan(Loader::new())?;
    let warnings = view::warnings(plan.graph());
    for warning in warnings.iter().take(SHOWN) {
        crate::say(format_args!("warning: {}", document.explain(warning)));
    }
    if warnings.len() > SHOWN {
        crate::say(format_args!("and {} more warnings", warnings.len() - SHOWN));
    }
    let unbuilt = if arguments.planned.machine.is_some() { " (no kernel was built)" } else { "" };
    crate::say(format_args!("{}: ok{unbuilt}", document.path().display()));
    Ok(())
}
