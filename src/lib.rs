//! A dataflow task-graph scheduler for OpenCL.

pub mod file;
pub mod opencl;
pub mod plan;
pub mod run;
mod types;
pub mod view;

pub use half::f16;
pub use types::*;
