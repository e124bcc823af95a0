//! `clflow dot`.

use clap::{Args, ValueEnum};
use clflow::view;

use crate::failure::Outcome;
use crate::options::Planned;
use crate::watch::Watch;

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
    crate::print(match arguments.view {
        View::Graph => view::graph_dot(&plan),
        View::Schedule => view::schedule_dot(&plan),
    })
}
