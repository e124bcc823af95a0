//! The integration tests, in one binary so that they link once.

mod accesses;
mod applications;
mod arguments;
#[cfg(feature = "cli")]
mod cli;
mod clones;
#[cfg(feature = "mpi")]
mod cluster;
mod conditions;
mod context;
mod conventions;
mod costs;
mod data_files;
mod drivers;
mod elements;
mod examples;
mod expressions;
mod failures;
mod faults;
mod file_loading;
mod file_running;
mod file_saving;
mod first_runs;
mod foreign;
#[cfg(feature = "cli")]
mod formats;
mod frames;
mod fuzzed_kernels;
mod imports;
mod kernels;
mod loops;
mod manual;
mod optimize;
mod overlap;
mod paging;
mod panics;
mod peer_faults;
mod placing;
mod planning;
mod policy;
mod random;
mod recovery;
mod reduce;
mod refusals;
mod running;
mod simulate;
mod sizes;
mod snapshots;
mod stream;
mod subgraph;
mod support;
mod tiles;
mod untyped;
mod update;
mod values;
mod view;
