//! A dataflow task-graph scheduler for OpenCL.

pub mod file;
pub mod graph;
pub mod opencl;
pub mod plan;
pub mod run;
mod types;
pub mod view;

pub use graph::{Bindings, Buffer, Graph, GraphError, Local, Param, ReduceOp, Status};
pub use half::f16;
pub use plan::{Machine, Options, Plan};
pub use run::{Error, Pipeline, Result, Run, Runtime};
pub use types::*;
