//! Compiles graphs for real devices, and runs them.

mod alert;
mod background;
mod check;
mod clock;
mod cluster;
mod compile;
mod engine;
mod error;
mod frames;
mod handle;
mod host_memory;
mod kept;
mod launch;
mod learn;
mod pipeline;
mod pool;
mod programs;
mod reentry;
mod runtime;
mod selection;
mod spoilage;
pub mod stream;
mod tune;
mod update;

pub use check::{AccessViolation, Breach};
pub use cluster::Cluster;
pub use error::{Error, Result};
pub use frames::{Feed, Finished, Frame, Results};
pub use handle::{Canceller, Run, Stats};
pub use kept::KeptMemory;
pub use pipeline::Pipeline;
pub use runtime::{Runtime, RuntimeBuilder};
pub use selection::Devices;
pub use stream::Stream;
pub use tune::Tuning;
