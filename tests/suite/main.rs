//! The integration tests, in one binary so that they link once.

#[cfg(feature = "cli")]
mod cli;
mod context;
mod data_files;
mod file_loading;
mod file_saving;
mod policy;
mod random;
mod support;
