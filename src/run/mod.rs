//! Executes plans and streams.
