//! `clflow check`.

use clap::Args;
use clflow::file::Loader;
use clflow::graph::Subject;
use clflow::view;

use crate::failure::{Failure, Outcome};
use crate::options::Planned;

/// The most warnings to print.
const SHOWN: usize = 20;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    planned: Planned,
    /// Also runs the graph, to catch kernels that break their declared accesses. Saves nothing
    #[arg(long, conflicts_with = "machine")]
    accesses: bool,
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
    if arguments.accesses {
        let runtime = arguments.planned.planning.runtime().build()?;
        let found = runtime
            .check_accesses(document.graph(), |_| Ok(()))
            .map_err(|error| Failure::of(&document, error))?;
        for violation in &found {
            crate::say(format_args!(
                "violation: {}",
                document.locate(Subject::Node(violation.node), violation)
            ));
        }
        if !found.is_empty() {
            return Err(Failure::run(format!("{} of the declared accesses did not hold", found.len())));
        }
    }
    let unbuilt = if arguments.planned.machine.is_some() { " (no kernel was built)" } else { "" };
    crate::say(format_args!("{}: ok{unbuilt}", document.path().display()));
    Ok(())
}
