//! Graph files and data files.
pub mod dag;
