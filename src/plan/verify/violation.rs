//! What the verifier reports.

/// A way in which a plan is wrong. It is a fault in the planner, never in the graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(pub(super) String);

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err($crate::plan::verify::Violation(format!($($message)*)));
        }
    };
}
pub(super) use require;
