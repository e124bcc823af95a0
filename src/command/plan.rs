//! `clflow plan`.

use crate::view;
use clap::{Args, ValueEnum};

use crate::command::failure::Outcome;
use crate::command::options::Planned;
use crate::command::watch::Watch;

#[derive(Args)]
pub struct Arguments {
    /// How to print it
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Print the OpenCL C that the optimiser generated, instead of the plan
    #[arg(long, conflicts_with = "format")]
    source: bool,
    #[command(flatten)]
    planned: Planned,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn main(arguments: &Arguments, watch: &Watch) -> Outcome {
    let (_, plan) = arguments.planned.plan_to_show(watch)?;
    crate::command::print(match arguments.format {
        _ if arguments.source => plan.generated_source().unwrap_or("// Nothing was generated.\n").to_owned(),
        Format::Text => view::plan_text(&plan),
        Format::Json => view::plan_json(&plan),
    })
}
