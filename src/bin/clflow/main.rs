//! The `clflow` command. It uses only the library's public API; each subcommand has its own file.

mod allocator;
mod check;
mod completions;
mod devices;
mod dot;
mod failure;
mod folder;
mod measure;
mod options;
mod plan;
mod ranks;
mod run;
mod schedule;
mod watch;
mod why;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use clflow::file::Outputs;

use crate::failure::{Failure, Outcome};

/// Runs, plans and draws dataflow graphs of OpenCL kernels, transfers and host functions.
#[derive(Parser)]
#[command(
    name = "clflow",
    version,
    after_help = "Exit status: 0 done; 1 a run failed; 2 bad usage, graph or data."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a graph and saves its outputs
    Run(run::Arguments),
    /// Prints where a graph's nodes would run, and what would move
    Plan(plan::Arguments),
    /// Draws a graph or its schedule in Graphviz's DOT
    Dot(dot::Arguments),
    /// Says why node B waits for node A, or that it does not
    Why(why::Arguments),
    /// Validates a graph and builds its kernels
    Check(check::Arguments),
    /// Lists the OpenCL devices
    Devices(devices::Arguments),
    /// Places an abstract DAG and prints the schedule
    Schedule(schedule::Arguments),
    /// Prints the JSON Schema of graph files
    Schema,
    /// Prints a completion script for a shell
    Completions(completions::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::main(&arguments),
        Command::Plan(arguments) => plan::main(&arguments),
        Command::Dot(arguments) => dot::main(&arguments),
        Command::Why(arguments) => why::main(&arguments),
        Command::Check(arguments) => check::main(&arguments),
        Command::Devices(arguments) => devices::main(&arguments),
        Command::Schedule(arguments) => schedule::main(&arguments),
        Command::Schema => print(clflow::file::schema()),
        Command::Completions(arguments) => completions::main(&arguments),
    };
    outcome.map_or_else(|failure| ExitCode::from(failure.report()), |()| ExitCode::SUCCESS)
}

/// Writes lines to standard output.
fn print(text: impl AsRef<str>) -> Outcome {
    let text = text.as_ref().trim_end_matches('\n');
    Outputs::print(|out| writeln!(out, "{text}"))
        .map_err(|error| Failure::run(format!("cannot write to standard output: {error}")))
}

/// Writes a message to standard error. If that is closed, there is nobody to tell.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}
