//! Turns a graph and a machine into a plan. Pure: no driver, clock or I/O.

pub mod policy;
