//! Graph files and data files.
