//! clflow's C library. It only checks and converts arguments, and calls the untyped API.
//!
//! The comments on public items become those of `include/clflow.h`, so they speak to C programmers.
//!
//! # Safety
//!
//! Every function has the same contract, which the header opens with: a pointer that is not null and is no
//! handle is valid for what it is said to point to. A handle is never dereferenced.

// The names are C's, and the contract above stands for that of each function.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

// The header declares functions in this order.
mod error;

mod argument;

mod graph;

mod node;

mod loader;

mod runtime;

mod pipeline;

mod function;
mod handle;
mod pointer;
