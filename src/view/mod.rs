//! Shows what a plan does and what a run did: drawings, traces, reports and explanations.
//!
//! Every function here is pure and takes time near-linear in the nodes or steps. The same plan always
//! gives the same text, and the user's names stay text in every format.
//!
//! ```
//! use clflow::{Graph, Machine, Options, Plan, view};
//!
//! let mut graph = Graph::new();
//! let x = graph.buffer::<f32>("x", [4]);
//! graph.host("make", x.overwrite(), |x| Ok(x.fill(1.0)));
//! graph.host("show", x.read(), |x| Ok(println!("{x:?}")));
//!
//! let plan = Plan::new(&graph, &Machine::default(), &Options::new())?;
//! assert!(view::why(&plan, "make", "show")?.contains("`show` reads `x`, which `make` overwrites"));
//! assert!(view::graph_dot(&plan).starts_with("digraph"));
//! # Ok::<(), clflow::GraphError>(())
//! ```

mod advice;
mod analysis;
mod bandwidth;
mod dot;
mod memory;
mod path;
mod placement;
mod report;
mod study;
mod summary;
mod trace;
mod warnings;
mod why;
mod words;

pub use dot::{graph_dot, measured_graph_dot, measured_schedule_dot, schedule_dot};
pub use report::report;
pub use summary::{plan_json, plan_text};
pub use trace::{trace, write_trace};
pub use warnings::warnings;
pub use why::why;
