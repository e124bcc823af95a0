//! Executes plans and streams.

mod pool;
