//! Buffers and images: their declarations and typed handles.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use super::{Contents, Data, Declarations, Graph, GraphError, Mistake, Span, Subject, Tiling};
use crate::types::{Element, ElementType, ImageFormat, ImageSize, did_you_mean};

/// A buffer of the [`Graph`] that declared it, whatever its type. Ids follow declaration order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId {
    pub(crate) id: BufferIndex,
    graph: u32,
}

impl BufferId {
    /// Its place among the buffers and tiles of its graph. A stream reuses those of freed buffers.
    pub fn index(self) -> usize {
        self.id.index()
    }
}

/// A buffer's place in [`Declarations::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferIndex(pub(crate) u32);

impl BufferIndex {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A buffer, image or tile of `T`s in the [`Graph`] that declared it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer<T> {
    pub(crate) graph: u32,
    pub(crate) id: BufferIndex,
    element: PhantomData<T>,
}

impl<T> Buffer<T> {
    pub(crate) fn new(graph: u32, id: BufferIndex) -> Self {
        Self { graph, id, element: PhantomData }
    }

    fn from_id(buffer: BufferId) -> Self {
        Self::new(buffer.graph, buffer.id)
    }

    /// The same buffer without its type.
    pub fn id(self) -> BufferId {
        BufferId { id: self.id, graph: self.graph }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Role {
    /// The caller must give its contents.
    pub input: bool,
    /// It can be read after a run.
    pub output: bool,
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
    shape: Vec<usize>,
    pub contents: Contents,
    pub image: Option<(ImageFormat, ImageSize)>,
    pub tiling: Option<Tiling>,
    pub tile_of: Option<BufferIndex>,
    /// The file that its contents came from.
    pub load: Option<PathBuf>,
    /// The file that the command writes it to.
    pub save: Option<PathBuf>,
}

impl BufferDecl {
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

    #[inline]
    pub fn tiling(&self) -> Option<&Tiling> {
        self.details()?.tiling.as_ref()
    }

    #[inline]
    pub fn tile_of(&self) -> Option<BufferIndex> {
        self.details()?.tile_of
    }
}

impl Declarations {
    #[inline]
    pub fn buffer(&self, id: BufferIndex) -> &BufferDecl {
        &self.buffers[id.index()]
    }

    pub fn buffer_mut(&mut self, id: BufferIndex) -> &mut BufferDecl {
        &mut self.buffers[id.index()]
    }

    /// The `graph` of a buffer's handles.
    #[inline]
    pub fn owner(&self, id: BufferIndex) -> u32 {
        self.identity ^ self.buffer(id).stamp
    }

    pub fn handle(&self, id: BufferIndex) -> BufferId {
        BufferId { id, graph: self.owner(id) }
    }

    pub fn subject(&self, id: BufferIndex) -> Subject {
        Subject::Buffer(self.handle(id))
    }

    pub fn buffer_ids(&self) -> impl Iterator<Item = BufferIndex> + use<> {
        (0..self.buffers.len() as u32).map(BufferIndex)
    }

    pub fn add_buffer(&mut self, name: &str, ty: ElementType, shape: &[usize]) -> BufferIndex {
        let id = BufferIndex(self.buffers.len() as u32);
        // Zeros are left out of the check, so that every partial product of a shape fits too.
        let bytes = shape.iter().try_fold(ty.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
        let fits = bytes.is_some_and(|bytes| bytes <= isize::MAX as usize / 2);
        let shape = if fits {
            shape
        } else {
            let handle = BufferId { id, graph: self.identity ^ self.stamp };
            self.report(Subject::Buffer(handle), Mistake::TooLarge(shape.to_vec()));
            &[0]
        };
        let (name, len) = (self.intern(name), shape.iter().product());
        let mut buffer =
            BufferDecl { name, ty, role: Role::default(), stamp: self.stamp, len, details: None };
        if shape.len() != 1 {
            buffer.details_mut().shape = shape.to_vec();
        }
        self.buffers.push(buffer);
        id
    }

    /// An image is a buffer of shape `[depth, height, width, channels]`, less the axes it lacks.
    pub fn add_image(&mut self, name: &str, format: ImageFormat, size: ImageSize) -> BufferIndex {
        let channels = Some(format.channels()).filter(|&channels| channels > 1);
        let shape: Vec<_> = size.depth.into_iter().chain([size.height, size.width]).chain(channels).collect();
        let id = self.add_buffer(name, format.element(), &shape);
        self.buffer_mut(id).details_mut().image = Some((format, size));
        if self.buffer(id).len == 0 {
            self.report(self.subject(id), Mistake::Invalid("an image needs at least one pixel".into()));
        }
        id
    }

    /// The declaration behind a handle, if this graph made it.
    #[inline(always)]
    pub fn resolve<T: Element>(&self, buffer: Buffer<T>) -> Result<&BufferDecl, Mistake> {
        let found = self.resolve_any(buffer.id())?;
        if found.ty == T::TYPE { Ok(found) } else { Err(Mistake::Foreign("buffer")) }
    }

    #[inline(always)]
    pub fn resolve_any(&self, buffer: BufferId) -> Result<&BufferDecl, Mistake> {
        match self.buffers.get(buffer.id.index()) {
            Some(found) if buffer.graph == self.identity ^ found.stamp => Ok(found),
            _ if buffer.id == Tiling::OUTSIDE => Err(Mistake::NoSuchTile),
            _ => Err(Mistake::Foreign("buffer")),
        }
    }
}

/// Declaring buffers. A shape is row-major; a buffer starts as zeros and keeps its contents from one
/// run to the next.
impl Graph {
    /// Declares a buffer for the graph's own use.
    pub fn buffer<T: Element>(&mut self, name: &str, shape: impl AsRef<[usize]>) -> Buffer<T> {
        Buffer::from_id(self.builder().buffer(name, T::TYPE, shape.as_ref()))
    }

    /// Declares a buffer that must be given contents before the first run.
    pub fn input<T: Element>(&mut self, name: &str, shape: impl AsRef<[usize]>) -> Buffer<T> {
        let buffer = self.buffer(name, shape);
        self.mark_input(buffer)
    }

    /// Declares a buffer that can be read after a run.
    pub fn output<T: Element>(&mut self, name: &str, shape: impl AsRef<[usize]>) -> Buffer<T> {
        let buffer = self.buffer(name, shape);
        self.mark_output(buffer)
    }

    /// Declares a buffer that starts as `data`.
    pub fn data<T: Element>(&mut self, name: &str, shape: impl AsRef<[usize]>, data: &[T]) -> Buffer<T> {
        let buffer = self.buffer(name, shape);
        self.initialize(buffer, data)
    }

    /// Declares a 2-D or 3-D image. `T` is the type of one channel, and on the host the image is a
    /// dense array of those.
    pub fn image<T: Element>(
        &mut self,
        name: &str,
        format: ImageFormat,
        size: impl Into<ImageSize>,
    ) -> Buffer<T> {
        let image = self.builder().image(name, format, size.into());
        if format.element() != T::TYPE {
            let mistake =
                Mistake::WrongType { buffer: name.into(), found: format.element(), wanted: T::TYPE };
            self.edit().report(Subject::Graph, mistake);
        }
        Buffer::from_id(image)
    }

    /// Makes `buffer` an input, and returns it.
    pub fn mark_input<T: Element>(&mut self, buffer: Buffer<T>) -> Buffer<T> {
        self.builder().mark_input(buffer.id());
        buffer
    }

    /// Makes `buffer` an output, and returns it.
    pub fn mark_output<T: Element>(&mut self, buffer: Buffer<T>) -> Buffer<T> {
        self.builder().mark_output(buffer.id());
        buffer
    }

    /// Gives `buffer` its starting contents, and returns it.
    pub fn initialize<T: Element>(&mut self, buffer: Buffer<T>, data: &[T]) -> Buffer<T> {
        let contents = Data::Held(bytemuck::cast_slice(data).to_vec());
        self.builder().initialize(buffer.id(), contents.into(), None);
        buffer
    }

    /// Every buffer and image, without their tiles.
    pub fn buffers(&self) -> impl Iterator<Item = BufferInfo<'_>> {
        let data = self.declared();
        let mut next = BufferIndex(0);
        std::iter::from_fn(move || {
            while let Some(whole) = data.buffers.get(next.index())?.tile_of() {
                next = data.buffer(whole).tiling().expect("a tile's buffer is tiled").end();
            }
            let id = next;
            next.0 += 1;
            Some(BufferInfo { data, id })
        })
    }

    /// Looks a buffer up by name, whatever its type.
    ///
    /// # Errors
    /// If there is none; the message suggests the nearest name.
    pub fn buffer_info(&self, name: &str) -> Result<BufferInfo<'_>, GraphError> {
        self.buffers().find(|buffer| buffer.name() == name).ok_or_else(|| {
            let hint = did_you_mean(name, self.buffers().map(BufferInfo::name));
            self.error(Subject::Graph, Mistake::Unknown { what: "buffer", name: name.into(), hint })
        })
    }

    /// Looks a buffer up by name, as after loading a graph file.
    ///
    /// # Errors
    /// If there is none, or it does not hold `T`s.
    pub fn find<T: Element>(&self, name: &str) -> Result<Buffer<T>, GraphError> {
        let info = self.buffer_info(name)?;
        match info.element_type() {
            found if found == T::TYPE => Ok(Buffer::new(info.data.owner(info.id), info.id)),
            found => Err(self
                .error(Subject::Graph, Mistake::WrongType { buffer: name.into(), found, wanted: T::TYPE })),
        }
    }
}

/// How a buffer was declared.
#[derive(Clone, Copy)]
pub struct BufferInfo<'g> {
    pub(crate) data: &'g Declarations,
    pub(crate) id: BufferIndex,
}

impl<'g> BufferInfo<'g> {
    /// Its id.
    pub fn id(self) -> BufferId {
        self.data.handle(self.id)
    }

    /// Its name.
    pub fn name(self) -> Cow<'g, str> {
        self.data.buffer_name(self.id)
    }

    /// The type of its elements.
    pub fn element_type(self) -> ElementType {
        self.data.buffer(self.id).ty
    }

    /// Its extent along each axis.
    pub fn shape(self) -> &'g [usize] {
        self.data.buffer(self.id).shape()
    }

    /// Whether it must be given contents.
    pub fn is_input(self) -> bool {
        self.data.buffer(self.id).role.input
    }

    /// Whether it can be read after a run.
    pub fn is_output(self) -> bool {
        self.data.buffer(self.id).role.output
    }

    /// The data file that its contents came from.
    pub fn load_path(self) -> Option<&'g Path> {
        self.data.buffer(self.id).details()?.load.as_deref()
    }

    /// The file that its graph file saves it to.
    pub fn save_path(self) -> Option<&'g Path> {
        self.data.buffer(self.id).details()?.save.as_deref()
    }
}

impl std::fmt::Debug for BufferInfo<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}{:?}", self.name(), self.element_type(), self.shape())
    }
}
