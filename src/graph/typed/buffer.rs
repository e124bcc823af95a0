//! Typed handles of buffers and images, and declaring them.

use std::marker::PhantomData;

use crate::graph::{
    BufferDecl, BufferId, BufferIndex, Catalog, Condition, Data, Expr, Extents, Graph, GraphError, Mistake,
    Subject,
};
use crate::types::{ElementType, ImageFormat, ImageSize, Storable};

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

    pub(crate) fn from_id(buffer: BufferId) -> Self {
        Self::new(buffer.graph, buffer.id)
    }

    /// The same buffer without its type.
    pub fn id(self) -> BufferId {
        BufferId { id: self.id, graph: self.graph }
    }

    /// Its first element, as it is when the node that uses the expression starts.
    pub fn value(self) -> Expr {
        self.value_at(0)
    }

    /// As [`value`](Self::value), for the element with this flat index.
    pub fn value_at(self, index: impl Into<Expr>) -> Expr {
        self.id().value_at(index)
    }
}

impl<T> From<Buffer<T>> for Condition {
    fn from(flag: Buffer<T>) -> Self {
        flag.id().into()
    }
}

impl<T> From<Buffer<T>> for BufferId {
    fn from(buffer: Buffer<T>) -> Self {
        buffer.id()
    }
}

impl Catalog {
    /// The declaration behind a handle, if this graph made it.
    #[inline(always)]
    pub fn resolve<T: Storable>(&self, buffer: Buffer<T>) -> Result<&BufferDecl, Mistake> {
        let found = self.resolve_any(buffer.id())?;
        if found.ty.matches(ElementType::of::<T>()) { Ok(found) } else { Err(Mistake::Foreign("buffer")) }
    }
}

/// Declaring buffers. A shape is row-major; a buffer starts as zeros and keeps its contents from one
/// run to the next.
impl Graph {
    /// Declares a buffer for the graph's own use.
    pub fn buffer<T: Storable>(&mut self, name: &str, shape: impl Extents) -> Buffer<T> {
        Buffer::from_id(self.builder().sized_buffer(name, ElementType::of::<T>(), shape))
    }

    /// Declares a buffer that must be given contents before the first run.
    pub fn input<T: Storable>(&mut self, name: &str, shape: impl Extents) -> Buffer<T> {
        let buffer = self.buffer(name, shape);
        self.mark_input(buffer)
    }

    /// Declares a buffer that can be read after a run.
    pub fn output<T: Storable>(&mut self, name: &str, shape: impl Extents) -> Buffer<T> {
        let buffer = self.buffer(name, shape);
        self.mark_output(buffer)
    }

    /// Declares a buffer that starts as `data`.
    pub fn data<T: Storable>(&mut self, name: &str, shape: impl Extents, data: &[T]) -> Buffer<T> {
        let buffer = self.buffer(name, shape);
        self.initialize(buffer, data)
    }

    /// Declares a 2-D or 3-D image. `T` is the type of one channel, and on the host the image is a
    /// dense array of those.
    pub fn image<T: Storable>(
        &mut self,
        name: &str,
        format: ImageFormat,
        size: impl Into<ImageSize>,
    ) -> Buffer<T> {
        let image = self.builder().image(name, format, size.into());
        self.typed_image(name, format, image)
    }

    pub(super) fn typed_image<T: Storable>(
        &mut self,
        name: &str,
        format: ImageFormat,
        image: BufferId,
    ) -> Buffer<T> {
        let wanted = ElementType::of::<T>();
        if format.element() != wanted {
            let mistake = Mistake::WrongType { buffer: name.into(), found: format.element(), wanted };
            self.edit().report(Subject::Graph, mistake);
        }
        Buffer::from_id(image)
    }

    /// Says what fields the structs in `buffer` have, and returns it. Kernels' structs are then checked
    /// against them, and not only by their size, and data files are read and written with them.
    pub fn describe<T: Storable>(&mut self, buffer: Buffer<T>, record: ElementType) -> Buffer<T> {
        self.builder().describe(buffer.id(), record);
        buffer
    }

    /// Makes `buffer` an input, and returns it.
    pub fn mark_input<T: Storable>(&mut self, buffer: Buffer<T>) -> Buffer<T> {
        self.builder().mark_input(buffer.id());
        buffer
    }

    /// Makes `buffer` an output, and returns it.
    pub fn mark_output<T: Storable>(&mut self, buffer: Buffer<T>) -> Buffer<T> {
        self.builder().mark_output(buffer.id());
        buffer
    }

    /// Says how many rows of `buffer`, along its first axis, count at the end of a run, and returns it. Only
    /// those are downloaded and returned, and more than it has fail the run.
    pub fn set_used<T: Copy>(&mut self, buffer: Buffer<T>, rows: impl Into<Expr>) -> Buffer<T> {
        self.builder().set_used(buffer.id(), rows.into());
        buffer
    }

    /// Gives `buffer` its starting contents, and returns it.
    pub fn initialize<T: Storable>(&mut self, buffer: Buffer<T>, data: &[T]) -> Buffer<T> {
        let contents = Data::Held(bytemuck::cast_slice(data).to_vec());
        self.builder().initialize(buffer.id(), contents.into(), None);
        buffer
    }

    /// Looks a buffer up by name, as after loading a graph file.
    ///
    /// # Errors
    /// If there is none, or it does not hold `T`s.
    pub fn find<T: Storable>(&self, name: &str) -> Result<Buffer<T>, GraphError> {
        let info = self.buffer_info(name)?;
        let wanted = ElementType::of::<T>();
        match info.element_type() {
            found if found.matches(wanted) => Ok(Buffer::new(info.data.owner(info.id), info.id)),
            found => {
                Err(self.error(Subject::Graph, Mistake::WrongType { buffer: name.into(), found, wanted }))
            }
        }
    }
}
