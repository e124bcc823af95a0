//! Buffers and images as they are stored.

use std::path::PathBuf;

use super::term::as_size;
use super::{BufferIndex, Contents, Mistake, Span, Term, Tiling};
use crate::types::{ElementType, ImageFormat, ImageSize, Number};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Role {
    /// The caller must give its contents.
    pub input: bool,
    /// It can be read after a run.
    pub output: bool,
    /// A plan for another size may need what a run leaves in it.
    pub outlasts_size: bool,
}

impl Role {
    /// Whether its contents matter outside the runs of one plan.
    pub fn is_seen(self) -> bool {
        self.output || self.outlasts_size
    }
}

#[derive(Clone, Debug)]
pub(crate) struct BufferDecl {
    pub name: Span,
    pub ty: ElementType,
    pub role: Role,
    /// What its handles' `graph` differs from the identity by, as a mask. A stream changes it when it
    /// frees the buffer, so that the id can serve again; a graph's clones stamp theirs differently.
    pub stamp: u32,
    /// Elements in all.
    pub len: usize,
    /// Absent for a plain 1-D buffer, to keep large graphs small.
    details: Option<Box<BufferDetails>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct BufferDetails {
    pub shape: Vec<usize>,
    /// What `shape` follows, if it holds shape names. Otherwise empty.
    pub extents: Vec<Term>,
    pub contents: Contents,
    pub image: Option<(ImageFormat, ImageSize)>,
    pub tiling: Option<Tiling>,
    pub tile_of: Option<BufferIndex>,
    /// The file that its contents came from.
    pub load: Option<PathBuf>,
    /// The file that the command writes it to.
    pub save: Option<PathBuf>,
    /// How many of its rows count at the end of a run.
    pub used: Option<Term>,
}

impl BufferDecl {
    /// A plain 1-D buffer of zeros.
    pub fn new(name: Span, ty: ElementType, len: usize, stamp: u32) -> Self {
        Self { name, ty, role: Role::default(), stamp, len, details: None }
    }

    /// Zeros are left out of the check, so that every partial product of the shape fits too.
    pub fn is_addressable(ty: ElementType, shape: &[usize]) -> bool {
        let bytes = shape.iter().try_fold(ty.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
        bytes.is_some_and(|bytes| bytes <= isize::MAX as usize / 2)
    }

    /// Makes it an input with no contents, since those that it had are of another shape.
    pub fn await_contents(&mut self) {
        self.role.input = true;
        self.details_mut().contents = Contents::Zeros;
    }

    #[inline]
    pub fn extents(&self) -> &[Term] {
        self.details().map_or(&[], |details| &details.extents)
    }

    pub fn details(&self) -> Option<&BufferDetails> {
        self.details.as_deref()
    }

    pub fn details_mut(&mut self) -> &mut BufferDetails {
        let shape = vec![self.len];
        self.details.get_or_insert_with(|| Box::new(BufferDetails { shape, ..BufferDetails::default() }))
    }

    pub fn shape(&self) -> &[usize] {
        self.details().map_or(std::slice::from_ref(&self.len), |details| &details.shape)
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.len * self.ty.size()
    }

    #[inline]
    pub fn contents(&self) -> &Contents {
        self.details().map_or(&Contents::Zeros, |details| &details.contents)
    }

    #[inline]
    pub fn image(&self) -> Option<(ImageFormat, ImageSize)> {
        self.details()?.image
    }

    pub fn used(&self) -> Option<&Term> {
        self.details()?.used.as_ref()
    }

    /// Checks what its `used` has come to.
    pub fn used_rows(&self, used: Number) -> Result<usize, Mistake> {
        let rows = self.shape()[0];
        match as_size(used)? {
            used if used <= rows => Ok(used),
            used => Err(Mistake::Invalid(format!("{used} rows are more than the {rows} that it has"))),
        }
    }

    /// The elements in one step along its first axis.
    pub fn row_len(&self) -> usize {
        self.shape().iter().skip(1).product()
    }

    #[inline]
    pub fn tiling(&self) -> Option<&Tiling> {
        self.details()?.tiling.as_ref()
    }

    #[inline]
    pub fn tile_of(&self) -> Option<BufferIndex> {
        self.details()?.tile_of
    }
}
