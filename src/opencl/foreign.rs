//! What other OpenCL code, such as a library, is given when it takes its turn on a device.

use super::{Event, Memory, Queue};
use crate::types::{ElementType, Number};

/// What a library call is given, in a [graph](crate::Graph::foreign) or a [stream](crate::Stream::foreign).
/// Each OpenCL object has a `raw` method for a C API.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Foreign<'a> {
    /// An in-order queue of the device. What is enqueued here follows `waits` already.
    pub queue: &'a Queue,
    /// The whole buffer or image of each access, in order. It may have more bytes than its shape needs.
    pub memory: &'a [Memory],
    /// The shape of each of those.
    pub shapes: &'a [Vec<usize>],
    /// The type of each one's elements.
    pub types: &'a [ElementType],
    /// The value of each argument that is a number, in order.
    pub scalars: &'a [Number],
    /// The events that work on any other queue must wait for.
    pub waits: &'a [&'a Event],
}
