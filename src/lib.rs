//! A dataflow task-graph scheduler for OpenCL.
//!
//! Declare kernels, transfers and host functions that read and write named buffers. clflow derives the
//! dependencies, spreads the work over devices and queues, moves the data, and replays the plan as
//! often as you like. The result is always what running the nodes in order would give.
//!
//! ```
//! use clflow::{Graph, Runtime};
//!
//! let source = "kernel void square(global float* x) { x[get_global_id(0)] *= x[get_global_id(0)]; }";
//! let mut graph = Graph::new();
//! // SAFETY: the kernel stays within `x`, and does what its node declares.
//! let program = unsafe { graph.program("main", source) };
//! let x = graph.input::<f32>("x", [3]);
//! let total = graph.output::<f32>("total", [1]);
//!
//! graph.kernel(program, "square").global([3]).args(x.read_write());
//! graph.host("sum", (x.read(), total.overwrite()), |(x, total)| {
//!     total[0] = x.iter().sum();
//!     Ok(())
//! });
//!
//! let mut pipeline = Runtime::new()?.compile(&graph)?;
//! pipeline.set(x, &[1.0, 2.0, 3.0])?;
//! pipeline.run()?;
//! assert_eq!(pipeline.get(total)?, [14.0]);
//! # Ok::<(), clflow::Error>(())
//! ```
//!
//! Start with [`Graph`], [`Runtime`] and [`Pipeline`]. The manual is in the package's `docs` folder.

// Some of what is private serves only the command.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

mod clc;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod command;
pub mod file;
pub mod graph;
pub mod opencl;
pub mod plan;
pub mod run;
mod types;
pub mod view;

pub use graph::{Bindings, Buffer, Graph, GraphError, Local, Param, ReduceOp, Status};
pub use half::f16;
pub use num_complex::Complex;
/// The version of opencl3 whose objects [`opencl`] takes and gives.
pub use opencl3;
pub use plan::{Machine, Options, Plan};
pub use run::{Error, Pipeline, Result, Run, Runtime, Stream};
pub use types::*;

/// Runs the manual's code as documentation tests.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident $path:literal)*) => {$(
            #[doc = include_str!(concat!("../", $path, ".md"))]
            mod $name {}
        )*};
    }
    pages! {
        readme "README"
        tutorial "docs/tutorial"
        failures "docs/failures"
        clusters "docs/clusters"
        context "docs/context"
        element_types "docs/element-types"
        graph_files "docs/graph-files"
        libraries "docs/libraries"
        migrating "docs/migrating"
        pipelines "docs/pipelines"
        placement "docs/placement"
        sizes "docs/sizes"
        streams "docs/streams"
        updates "docs/updates"
        values "docs/values"
        views "docs/views"
    }
}

/// The main types can be shared between threads, and printed.
const _: () = {
    const fn shared<T: Send + Sync + std::fmt::Debug + 'static>() {}
    shared::<(Graph, Runtime, Pipeline, Plan, Run, Error, run::Canceller)>();
    shared::<(file::Loader, file::Document, file::Array, file::Outputs, file::FileError)>();
};
