//! The sizes past which a file is refused. Each is far above real use.

/// Bytes in one graph file.
pub const GRAPH_FILE_BYTES: u64 = 256 << 20;
/// Bytes in one file of OpenCL C.
pub const PROGRAM_BYTES: u64 = 16 << 20;
/// Loops, branches and groups inside one another, in one file.
pub const NESTING: usize = 32;
/// Graph files that include one another, in a chain.
pub const INCLUDE_DEPTH: usize = 16;
/// Different graph files in one graph.
pub const INCLUDED_FILES: usize = 4096;
/// Parentheses inside one another, and params defined by one another.
pub const EXPRESSION_DEPTH: usize = 32;
/// Numbers and names in one expression, once its params are written out.
pub const EXPRESSION_TERMS: usize = 512;
/// Nodes, once loops are unrolled and subgraphs included. Sixteen arguments count as one more node, and
/// a use of a whole tiled buffer counts for its tiles. Also the number of buffers and tiles.
pub const NODES: usize = 4_000_000;
/// Bytes of names, expressions and constants in those nodes: as many as one graph file can hold.
pub const DETAIL_BYTES: usize = 256 << 20;
/// Axes in a shape.
pub const AXES: usize = 32;
/// Bytes in one buffer.
pub const BUFFER_BYTES: u64 = 1 << 40;
/// Bytes of pixels in one picture, or in one page of a TIFF.
pub const PICTURE_BYTES: u64 = 1 << 32;
/// The same, by its first name.
pub const PNG_BYTES: u64 = PICTURE_BYTES;
/// Bytes of standard input, all of which is held in memory.
pub const STDIN_BYTES: u64 = 1 << 33;
