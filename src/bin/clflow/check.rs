//! `clflow check`.

use std::fmt::Display;

use clap::Args;
use clflow::file::{Loader, Outputs};
use clflow::graph::Subject;
use clflow::view;

use crate::failure::{Failure, Outcome};
use crate::options::Planned;
use crate::run::unsaved;

/// The most warnings, or violations, to print.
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
    show("warning", view::warnings(plan.graph()).iter().map(|warning| document.explain(warning)));
    let unsavable = document.graph().buffers().filter_map(|buffer| {
        let error = Outputs::check_buffer(buffer, buffer.save_path()?).err()?;
        Some(document.locate(Subject::Buffer(buffer.id()), unsaved(buffer, &error)))
    });
    show("warning", Vec::from_iter(unsavable).into_iter());
    if arguments.accesses {
        let runtime = arguments.planned.planning.runtime().build()?;
        let found = runtime
            .check_accesses(document.graph(), |_| Ok(()))
            .map_err(|error| Failure::of(&document, error))?;
        show("violation", found.iter().map(|each| document.locate(Subject::Node(each.node), each)));
        if !found.is_empty() {
            return Err(Failure::run(format!("{} of the declared accesses did not hold", found.len())));
        }
    }
    let unbuilt = if arguments.planned.machine.is_some() { " (no kernel was built)" } else { "" };
    crate::say(format_args!("{}: ok{unbuilt}", document.path().display()));
    Ok(())
}

/// Prints the first findings of one kind, and counts the rest.
fn show(kind: &str, findings: impl ExactSizeIterator<Item = impl Display>) {
    let more = findings.len().saturating_sub(SHOWN);
    findings.take(SHOWN).for_each(|finding| crate::say(format_args!("{kind}: {finding}")));
    if more > 0 {
        crate::say(format_args!("and {more} more {kind}s"));
    }
}
