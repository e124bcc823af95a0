//! `clflow run` over folders of frames.

mod list;
mod paths;
mod run;

pub use self::paths::Folders;
pub use self::run::FrameRunner;
