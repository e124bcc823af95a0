//! The plain values that describe a node's arguments and sizes, and their conversion.

use std::ffi::c_void;

use clflow::graph::{Arg, BufferUse, Dims, Expr, Mode};

use crate::error::{Failure, Result};
use crate::graph::Draft;
use crate::pointer::{Text, array};

const BUFFER: u32 = 1;
const READ: u32 = 2;
const WRITE: u32 = 3;
const READ_WRITE: u32 = 4;
const OVERWRITE: u32 = 5;
const INT: u32 = 6;
const FLOAT: u32 = 7;
const EXPRESSION: u32 = 8;
const BYTES: u32 = 9;
const LOCAL: u32 = 10;
const NULL: u32 = 11;

// The bits of an argument's `flags`.
const HAS_RANGE: u32 = 1;
const IS_CAST: u32 = 2;

/// One argument of a node. Make it with the functions that return one; its fields are private. It points
/// to the text or bytes that it was made of, and does not copy them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct clflow_arg {
    kind: u32,
    flags: u32,
    text: Text,
    integer: i64,
    real: f64,
    bytes: *const c_void,
    size: usize,
    start: usize,
    end: usize,
}

/// A shape, or the size of a launch. Make it with clflow_numbers or clflow_exprs. All zeros is no size.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct clflow_dims {
    numbers: *const usize,
    count: usize,
    expressions: Text,
}

impl clflow_arg {
    fn new(kind: u32, text: Text) -> Self {
        let bytes = std::ptr::null();
        Self { kind, flags: 0, text, integer: 0, real: 0.0, bytes, size: 0, start: 0, end: 0 }
    }

    pub(crate) fn resolve(&self, draft: &Draft) -> Result<Arg> {
        match self.kind {
            BUFFER..=OVERWRITE if self.flags & IS_CAST != 0 => self.buffer(draft).map(Arg::Cast),
            BUFFER..=OVERWRITE => self.buffer(draft).map(Arg::Buffer),
            _ if self.flags != 0 => Err(Failure::refused("only a buffer can have a range or a cast")),
            // SAFETY: the caller of `clflow_bytes` vouches for them.
            BYTES => Ok(Arg::Bytes(unsafe { array(self.bytes.cast::<u8>(), self.size, "bytes") }?.to_vec())),
            LOCAL => Ok(Arg::Local(self.size)),
            NULL => Ok(Arg::Null),
            _ => self.scalar(draft).map(Arg::Scalar),
        }
    }

    pub(crate) fn buffer(&self, draft: &Draft) -> Result<BufferUse> {
        let mode = match self.kind {
            BUFFER => Mode::Inferred,
            READ => Mode::Read,
            WRITE => Mode::Write,
            READ_WRITE => Mode::ReadWrite,
            OVERWRITE => Mode::Overwrite,
            _ => return Err(self.mismatch("a buffer")),
        };
        let whole = BufferUse::new(draft.buffer(self.text)?, mode);
        Ok(if self.flags & HAS_RANGE != 0 { whole.with_range(self.start..self.end) } else { whole })
    }

    pub(crate) fn scalar(&self, draft: &Draft) -> Result<Expr> {
        match self.kind {
            INT => Ok(self.integer.into()),
            FLOAT => Ok(self.real.into()),
            EXPRESSION => Ok(draft.graph.parse_expression(self.text.get("expression")?)?),
            _ => Err(self.mismatch("a number or an expression")),
        }
    }

    fn mismatch(&self, wanted: &str) -> Failure {
        Failure::refused(match self.kind {
            BUFFER..=NULL => format!("the argument must be {wanted}"),
            _ => "the argument was not made by a function such as `clflow_buffer`".into(),
        })
    }
}

impl clflow_dims {
    /// `parse` reads expressions.
    pub(crate) fn resolve(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<Dims, clflow::ParseError>,
    ) -> Result<Dims> {
        if let Some(text) = self.expressions.optional("expressions")? {
            return Ok(parse(text)?);
        }
        // SAFETY: the caller of `clflow_numbers` vouches for them.
        let numbers = unsafe { array(self.numbers, self.count, "numbers") }?;
        Ok(numbers.iter().map(|&number| Expr::from(number)).collect::<Vec<_>>().into())
    }
}

/// Converts the arguments of a kernel or host function.
///
/// # Safety
/// As [`array`].
pub(crate) unsafe fn resolve_all(args: *const clflow_arg, count: usize, draft: &Draft) -> Result<Vec<Arg>> {
    let resolve = |(index, arg): (usize, &clflow_arg)| {
        arg.resolve(draft)
            .map_err(|failure| Failure::refused(format!("`args[{index}]`: {}", failure.message)))
    };
    // SAFETY: the caller vouches for them.
    unsafe { array(args, count, "args") }?.iter().enumerate().map(resolve).collect()
}

/// A buffer whose use is read from the kernel's text.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_buffer(name: Text) -> clflow_arg {
    clflow_arg::new(BUFFER, name)
}

/// A buffer that the node only reads.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_read(name: Text) -> clflow_arg {
    clflow_arg::new(READ, name)
}

/// A buffer of which the node may change any element. The rest stay as they were.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_write(name: Text) -> clflow_arg {
    clflow_arg::new(WRITE, name)
}

/// A buffer that the node reads and may change.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_read_write(name: Text) -> clflow_arg {
    clflow_arg::new(READ_WRITE, name)
}

/// A buffer of which the node replaces every element, unread.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_overwrite(name: Text) -> clflow_arg {
    clflow_arg::new(OVERWRITE, name)
}

/// The same use of only the elements from `start` up to `end`, counted flat.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_range(buffer: clflow_arg, start: usize, end: usize) -> clflow_arg {
    clflow_arg { flags: buffer.flags | HAS_RANGE, start, end, ..buffer }
}

/// The same buffer, for a kernel's parameter that points to another type. The bytes are passed as they are.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_cast(buffer: clflow_arg) -> clflow_arg {
    clflow_arg { flags: buffer.flags | IS_CAST, ..buffer }
}

/// An integer. It is converted to the parameter's type, and refused if it does not fit.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_int(value: i64) -> clflow_arg {
    clflow_arg { integer: value, ..clflow_arg::new(INT, Text::NULL) }
}

/// A floating-point number, likewise.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_float(value: f64) -> clflow_arg {
    clflow_arg { real: value, ..clflow_arg::new(FLOAT, Text::NULL) }
}

/// An expression as in a graph file, such as "gain" or "2 * i + 1", over the params, shape names and loop
/// counters that have been declared.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_expr(expression: Text) -> clflow_arg {
    clflow_arg::new(EXPRESSION, expression)
}

/// A struct or a vector that a kernel takes by value.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_bytes(bytes: *const c_void, size: usize) -> clflow_arg {
    clflow_arg { bytes, size, ..clflow_arg::new(BYTES, Text::NULL) }
}

/// So many bytes of local memory.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_local(size: usize) -> clflow_arg {
    clflow_arg { size, ..clflow_arg::new(LOCAL, Text::NULL) }
}

/// A null pointer.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_null() -> clflow_arg {
    clflow_arg::new(NULL, Text::NULL)
}

/// Sizes that are numbers, one for each axis.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_numbers(numbers: *const usize, count: usize) -> clflow_dims {
    clflow_dims { numbers, count, expressions: Text::NULL }
}

/// Sizes that are expressions with commas between them, such as "h / 2, w, 3".
#[unsafe(no_mangle)]
pub extern "C" fn clflow_exprs(expressions: Text) -> clflow_dims {
    clflow_dims { numbers: std::ptr::null(), count: 0, expressions }
}
