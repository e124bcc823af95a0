//! `clflow check`.

use std::fmt::Display;

use crate::file::Loader;
use crate::graph::Subject;
use crate::view;
use clap::Args;

use crate::command::failure::{Failure, Outcome};
use crate::command::options::Planned;
use crate::command::stderr::say;
use crate::command::targets::Save;
use crate::command::watch::Watch;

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

pub fn main(arguments: &Arguments, watch: &Watch) -> Outcome {
    let (document, plan) = arguments.planned.plan(Loader::new(), watch)?;
    show("warning", view::warnings(plan.graph()).iter().map(|warning| document.explain(warning)));
    let mut savable = Vec::new();
    let mut unsavable = Vec::new();
    for save in Save::all(&document, &arguments.planned.graph) {
        match save.resolve(&document) {
            Ok(_) => savable.push(save),
            Err(error) => unsavable.push(error),
        }
    }
    show("warning", unsavable.iter());
    for save in savable {
        say(format_args!("a run saves {}", save.describe()));
    }
    if arguments.accesses {
        let runtime = arguments.planned.planning.runtime().build()?;
        let found = watch.build("checking accesses", || {
            runtime
                .check_accesses(document.graph(), |_| Ok(()))
                .map_err(|error| Failure::of(&document, error))
        })?;
        show("violation", found.iter().map(|each| document.locate(Subject::Node(each.node), each)));
        if !found.is_empty() {
            return Err(Failure::run(format!("{} of the declared accesses did not hold", found.len())));
        }
    }
    let unbuilt = if arguments.planned.machine.is_some() { " (no kernel was built)" } else { "" };
    say(format_args!("{}: ok{unbuilt}", document.path().display()));
    Ok(())
}

/// Prints the first findings of one kind, and counts the rest.
fn show(kind: &str, findings: impl ExactSizeIterator<Item = impl Display>) {
    let more = findings.len().saturating_sub(SHOWN);
    findings.take(SHOWN).for_each(|finding| say(format_args!("{kind}: {finding}")));
    if more > 0 {
        say(format_args!("and {more} more {kind}s"));
    }
}
