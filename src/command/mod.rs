//! The `clflow` command. It uses only the library's public API; each subcommand has its own file.

mod check;
mod completions;
mod devices;
mod dot;
mod failure;
mod folder;
mod measure;
mod options;
mod plan;
mod progress;
mod ranks;
mod run;
mod schedule;
mod signals;
mod stderr;
mod targets;
mod terminal;
mod watch;
mod why;

use std::ffi::OsString;
use std::time::Duration;

use crate::file::{Outputs, printable};
use clap::{Parser, Subcommand};

use crate::command::failure::{Failure, Outcome};
use crate::command::stderr::say;
use crate::command::watch::Watch;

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
    /// Fails if the command takes longer, such as 30s
    #[arg(long, global = true, value_name = "TIME", value_parser = options::duration)]
    timeout: Option<Duration>,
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

/// Runs the command for these `words`, of which the first is its own name, and returns its exit status.
///
/// It takes over the process: it catches signals, and may exit rather than return.
pub fn main(words: Vec<OsString>) -> u8 {
    let arguments = Arguments::try_parse_from(&words).unwrap_or_else(|error| exit_with_usage(&error, &words));
    let watch = match Watch::start(arguments.timeout) {
        Ok(watch) => watch,
        Err(error) => {
            say(format_args!("error: cannot watch for signals: {error}"));
            return 1;
        }
    };
    let outcome = match arguments.command {
        Command::Run(arguments) => run::main(&arguments, &watch),
        Command::Plan(arguments) => plan::main(&arguments, &watch),
        Command::Dot(arguments) => dot::main(&arguments, &watch),
        Command::Why(arguments) => why::main(&arguments, &watch),
        Command::Check(arguments) => check::main(&arguments, &watch),
        Command::Devices(arguments) => devices::main(&arguments, &watch),
        Command::Schedule(arguments) => schedule::main(&arguments),
        Command::Schema => print(crate::file::schema()),
        Command::Completions(arguments) => completions::main(&arguments),
    };
    watch.finish(outcome)
}

/// Prints help or a mistake in the arguments. Clap would repeat a file's name as it is.
fn exit_with_usage(error: &clap::Error, words: &[OsString]) -> ! {
    let has_controls = words.iter().any(|word| word.to_string_lossy().contains(char::is_control));
    if !(has_controls && error.use_stderr()) {
        error.exit();
    }
    say(error.render().to_string().trim_end());
    std::process::exit(error.exit_code())
}

/// Writes lines to standard output.
fn print(text: impl AsRef<str>) -> Outcome {
    let text = printable(text.as_ref().trim_end_matches('\n'));
    Outputs::print(|out| writeln!(out, "{text}"))
        .map_err(|error| Failure::run(format!("cannot write to standard output: {error}")))
}
