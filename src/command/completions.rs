//! `clflow completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::command::failure::Outcome;

#[derive(Args)]
pub struct Arguments {
    /// The shell
    shell: Shell,
}

pub fn main(arguments: &Arguments) -> Outcome {
    // Into memory, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        arguments.shell,
        &mut crate::command::Arguments::command(),
        "clflow",
        &mut script,
    );
    crate::command::print(String::from_utf8_lossy(&script))
}
