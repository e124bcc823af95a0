//! What a [`Loader`](super::Loader) has been told, for the lowering to read.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::syntax::Num;
use crate::graph::{Callback, ForeignFunction, HostFunction};

#[derive(Clone, Default)]
pub(super) struct Settings {
    /// Overrides of params and shape names.
    pub values: Vec<(String, Num)>,
    /// Data files to read, by buffer.
    pub loads: Vec<(String, PathBuf)>,
    /// Data files to write, by buffer.
    pub saves: Vec<(String, PathBuf)>,
    pub frame_files: Option<std::sync::Arc<crate::graph::FrameFiles>>,
    pub hosts: FxHashMap<String, Registered>,
    pub foreign: FxHashMap<String, ForeignFunction>,
    pub callbacks: FxHashMap<String, Callback>,
    pub allows_unregistered: bool,
    pub shapes_only: bool,
    pub defers_data: bool,
}

/// A host function that a file can name.
#[derive(Clone)]
pub(super) struct Registered {
    pub function: HostFunction,
    /// A bare buffer is `read`.
    pub only_reads: bool,
    /// What each of its nodes `uses`.
    pub uses: Option<&'static str>,
}
