//! `clflow why`.

use clap::Args;
use clflow::view;

use crate::failure::Outcome;
use crate::options::Planned;
use crate::watch::Watch;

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
    crate::print(view::why(&plan, &arguments.a, &arguments.b).map_err(|error| document.explain(&error))?)
}
