//! The form of a graph that the planner works on.

pub(crate) mod liveness;
pub(crate) mod stages;
pub(crate) mod work;
