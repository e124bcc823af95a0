//! Drawings, traces, reports and explanations.
