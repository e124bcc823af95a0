//! The files of `clflow run` that show what was measured.

use std::path::PathBuf;

use crate::file::{FileError, Outputs};
use crate::plan::Profile;
use crate::view;
use clap::Args;

use crate::command::dot::View;
use crate::command::stderr::say;
use crate::command::targets::add_text;

#[derive(Args)]
pub struct Measures {
    /// Writes every step's times as Chrome trace events, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Writes one HTML page with a timeline, loads, the critical path and advice
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Writes the last run as DOT, with its measured times
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    /// What --dot draws
    #[arg(long, default_value = "schedule", ignore_case = true, requires = "dot")]
    view: View,
}

impl Measures {
    /// The files to write. With none, nothing needs measuring.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.trace, &self.report, &self.dot].into_iter().flatten()
    }

    pub fn has_report(&self) -> bool {
        self.report.is_some()
    }

    pub fn save(&self, profile: &Profile, outputs: &mut Outputs) -> Result<(), FileError> {
        if profile.is_cut_short() {
            say("warning: there were too many steps to measure, so only the earliest are shown");
        }
        if let Some(path) = &self.trace {
            add_text(outputs, path, |out| view::write_trace(profile, out))?;
        }
        if let Some(path) = &self.report {
            add_text(outputs, path, |out| out.write_all(view::report(profile).as_bytes()))?;
        }
        if let Some(path) = &self.dot {
            let dot = match self.view {
                View::Graph => view::measured_graph_dot(profile),
                View::Schedule => view::measured_schedule_dot(profile),
            };
            add_text(outputs, path, |out| out.write_all(dot.as_bytes()))?;
        }
        Ok(())
    }
}
