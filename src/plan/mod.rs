//! Turns a graph and a machine into a plan. Pure: no driver, clock or I/O.
//!
//! [`Plan::new`] runs the stages that are done once. What must move depends on where the data is,
//! which changes from run to run and round to round, so each block of nodes is then *lowered* for each
//! state that it starts in. A pipeline meets few states, and keeps the result for each.
//!
//! ```text
//!  Graph ─► bind ─► expand ─► optimize ─► place ─► layout ─► lower ─► simulate ─► choose ─► Plan
//!                                                  └─────── for each proposal ──┘
//! ```

// The modules are in order, and each imports only those above it.

#![forbid(unsafe_code)]

// What the stages work on and with.
pub(crate) mod ir;

pub(crate) mod hazard;

pub(crate) mod dag;

pub mod policy;

mod options;

pub(crate) mod machine;

pub(crate) mod cost;

mod note;

// Stage 1: the graph, with its kernels' arguments matched to their parameters and their accesses inferred.
pub(crate) mod infer;

mod records;

pub(crate) mod bind;

// Stage 2: the work, in which all ordering is accesses.
mod expand;

// Stage 3: equivalent work that takes fewer launches and less traffic.
mod optimize;

// Stage 4: proposals of a site for each node.
mod place;

// Stage 5: what each device allocates under a placement.
pub(crate) mod layout;

// Stage 6: the steps of a block, for the state that it starts in, and a check of them.
pub(crate) mod block;

pub(crate) mod state;

pub(crate) mod route;

mod verify;

pub(crate) mod lower;

// Stage 7: how long those steps take, and so which proposal wins.
mod simulate;

mod choose;

// The result, what runs the stages to make it, and what the views read of it.
pub(crate) mod dependencies;

mod template;

mod result;

mod planner;

pub(crate) mod timeline;

pub(crate) mod lockstep;

// What must run again after a change.
pub(crate) mod redo;

pub(crate) use bind::{check_computed, check_values};
pub use block::Traffic;
pub use dependencies::Dependencies;
pub(crate) use machine::eligible::Eligibility;
pub use machine::{Connection, DeviceDescription, Machine, MachineError, Speed};
pub use options::{Chain, FuseStencils, Options, Split};
pub use result::Plan;
pub use simulate::{Load, Simulation};
pub(crate) use state::State;
pub use timeline::profile::Profile;
pub use timeline::{Recorded, Timeline};
pub use verify::Violation;
