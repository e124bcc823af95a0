//! `clflow dot`.

use crate::view;
use clap::{Args, ValueEnum};

use crate::command::failure::Outcome;
use crate::command::options::Planned;
use crate::command::watch::Watch;

#[derive(Args)]
pub struct Arguments {
    /// What to draw
    #[arg(long, default_value = "graph", ignore_case = true)]
    view: View,
    #[command(flatten)]
    planned: Planned,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum View {
    /// The nodes, and why each waits for others
    Graph,
    /// The steps on each device and queue, with transfers and waits
    Schedule,
}

pub fn main(arguments: &Arguments, watch: &Watch) -> Outcome {
    let (_, plan) = arguments.planned.plan_to_show(watch)?;
    crate::command::print(match arguments.view {
        View::Graph => view::graph_dot(&plan),
        View::Schedule => view::schedule_dot(&plan),
    })
}
