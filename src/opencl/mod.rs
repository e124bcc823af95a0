//! A safe, thread-safe layer over OpenCL.
//!
//! A [`Context`] is a list of [`Device`]s, possibly of several platforms. Programs, memory objects,
//! samplers, queues and events each belong to one of them, named by its index in that list. Handles
//! are cheap to clone, and an object is released when its last handle is dropped.
//!
//! Building programs and making objects is safe. Launching a kernel is `unsafe`, because a kernel is
//! native code, and so is a transfer that does not wait.
//!
//! ```
//! use clflow::opencl::{Context, KernelAccess, NdRange, Source};
//!
//! let context = Context::all()?;
//! let source = Source::new("kernel void twice(global float* x) { x[get_global_id(0)] *= 2; }");
//! let mut twice = context.program(0, &source)?.kernel("twice")?;
//! let x = context.buffer_from_slice(0, KernelAccess::ReadWrite, &[1.0f32, 2.0, 3.0])?;
//!
//! twice.set_memory(0, Some(x.memory()))?;
//! // SAFETY: `x` is alive, and each of the three work items touches one of its three elements.
//! unsafe { context.default_queue(0)?.launch(&twice, &NdRange::new([3]), &[], false) }?;
//! assert_eq!(x.to_vec()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), clflow::opencl::Error>(())
//! ```
//!
//! Objects pass to and from [`opencl3`] through `from_opencl3` and `to_opencl3`, as on [`Context`].
//!
//! # Errors
//!
//! Any function here that returns a [`Result`] can fail in three ways, and says so only if it has more:
//!
//! - [`Error::Invalid`], before the driver is called, for an index, range, type or object that does not fit.
//!   What a device lacks has a variant of its own, such as [`Error::TooLarge`];
//! - [`Error::Call`], if the driver refuses, as when its memory runs out;
//! - [`Error::Released`], once the context has been released, or [`Error::Forked`] in a forked child.

mod buffer;
mod build;
mod cache;
mod cl;
mod command;
mod context;
mod device;
mod downloads;
mod driver;
mod entry;
mod error;
mod event;
#[cfg(feature = "_fault-injection")]
mod faults;
mod first_launches;
mod foreign;
mod handlers;
mod image;
mod include;
mod interop;
mod kernel;
mod lazy;
mod library;
mod log;
mod memory;
mod object;
mod pinned;
mod polling;
mod probe;
mod program;
mod queue;
mod range;
mod rect;
mod reflect;
mod registry;
mod sampler;
mod source;
mod transfer;
mod variants;

pub use buffer::Buffer;
pub(crate) use cache::cache_dir;
pub use cl::RawHandle;
pub use context::Context;
pub use device::{Device, Platform, devices, platforms};
pub use error::{Error, Result};
pub use event::Event;
pub use foreign::Foreign;
pub use handlers::HandlerId;
pub use image::{Image, Pitch};
pub(crate) use kernel::Given;
pub use kernel::Kernel;
pub(crate) use library::is_forked;
pub use library::use_preloaded_library;
pub(crate) use memory::Extent;
pub use memory::{KernelAccess, Memory};
pub use pinned::Pinned;
pub use program::Program;
pub use queue::Queue;
pub use range::NdRange;
pub use rect::Rect;
pub use registry::LiveObjects;
pub use sampler::Sampler;
pub use source::Source;
