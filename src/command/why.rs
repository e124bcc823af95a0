//! `clflow why`.

use crate::view;
use clap::Args;

use crate::command::failure::Outcome;
use crate::command::options::Planned;
use crate::command::watch::Watch;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    planned: Planned,
    /// The node that is waited for
    #[arg(help_heading = None)]
    a: String,
    /// The node that waits
    #[arg(help_heading = None)]
    b: String,
}

pub fn main(arguments: &Arguments, watch: &Watch) -> Outcome {
    let (document, plan) = arguments.planned.plan_to_show(watch)?;
    crate::command::print(
        view::why(&plan, &arguments.a, &arguments.b).map_err(|error| document.explain(&error))?,
    )
}
