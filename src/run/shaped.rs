//! A pipeline's methods for buffers whose shapes follow names.

use super::{Error, Pipeline, Result};
use crate::graph::{
    Axis, Buffer, BufferDecl, BufferId, BufferIndex, Catalog, Graph, Mistake, Param, Subject, shape_of_len,
};
use crate::types::{Storable, did_you_mean};

/// Sizes that follow the inputs; see [`Graph::size`](crate::Graph::size).
impl Pipeline {
    /// As [`set`](Self::set), for a shape that the length alone does not tell, such as `[h, w]`.
    ///
    /// # Errors
    /// If the buffer is another graph's or cannot have this shape, or `data` does not fill it.
    pub fn set_shaped<T: Storable>(
        &mut self,
        buffer: Buffer<T>,
        shape: impl AsRef<[usize]>,
        data: &[T],
    ) -> Result<()> {
        self.resolve(buffer)?;
        self.set_bytes_shaped(buffer.id(), shape.as_ref(), bytemuck::cast_slice(data))
    }

    /// As [`set_shaped`](Self::set_shaped), from native bytes.
    ///
    /// # Errors
    /// As [`set_shaped`](Self::set_shaped).
    pub fn set_bytes_shaped(&mut self, buffer: BufferId, shape: &[usize], bytes: &[u8]) -> Result<()> {
        let id = self.resolve_any(buffer)?;
        let len = self.check_shape(id, shape)?;
        self.check_length(id, len, bytes.len())?;
        if shape != self.plan.graph.declared().buffer(id).shape() {
            return self.set_shaped_with(buffer, shape, |target| target.copy_from_slice(bytes));
        }
        self.try_settled()?.write(id, bytes)?;
        self.note_given(id);
        Ok(())
    }

    /// As [`set_bytes_with`](Self::set_bytes_with), for contents of this shape.
    ///
    /// # Errors
    /// If the buffer is another graph's, or cannot have this shape.
    pub fn set_shaped_with(
        &mut self,
        buffer: BufferId,
        shape: &[usize],
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let id = self.resolve_any(buffer)?;
        let len = self.check_shape(id, shape)?;
        self.runs.settle()?;
        let declared = self.plan.graph.declared().buffer(id);
        match self.sizes.as_mut().filter(|_| shape != declared.shape()) {
            Some(_) if self.runtime.rank() > 0 => {}
            Some(sizes) => fill(sizes.hold(id, shape, len * declared.ty.size())?.bytes_mut()),
            None => {
                self.note_given(id);
                self.try_settled()?.edit(id, fill)?;
            }
        }
        Ok(())
    }

    /// Gives a shape name a value, from the next run on. Only a name that is no axis of an input needs this.
    ///
    /// # Errors
    /// If the graph has no such name.
    pub fn set_size(&mut self, name: &str, value: usize) -> Result<()> {
        let Some(index) = self.sizes.as_ref().and_then(|sizes| sizes.graph.names.position(name)) else {
            let names = self.sizes.iter().flat_map(|sizes| &sizes.graph.names.names);
            let hint = did_you_mean(name, names.filter_map(|it| it.name.as_deref()));
            return Err(self.refuse(Mistake::Unknown { what: "shape name", name: name.into(), hint }));
        };
        self.sizes.iter_mut().for_each(|sizes| sizes.choose(index, value));
        Ok(())
    }

    /// The shape of a buffer's contents: those that it was last given, or that the last run left.
    ///
    /// # Errors
    /// If the buffer is another graph's, or no input has given its names values yet.
    pub fn shape(&self, buffer: BufferId) -> Result<Vec<usize>> {
        let mut shape = self.full_shape(buffer)?.to_vec();
        let id = self.resolve_any(buffer)?;
        let is_waiting = self.sizes.as_ref().is_some_and(|sizes| sizes.waiting(id).is_some());
        if self.plan.graph.declared().buffer(id).used().is_some()
            && !is_waiting
            && let Ok(Some(rows)) = self.try_settled()?.used_rows(id)
        {
            shape[0] = rows;
        }
        Ok(shape)
    }

    /// As [`shape`](Self::shape), with the rows that are not [used](crate::Graph::set_used).
    ///
    /// # Errors
    /// As [`shape`](Self::shape).
    pub fn full_shape(&self, buffer: BufferId) -> Result<&[usize]> {
        let id = self.resolve_any(buffer)?;
        let data = self.plan.graph.declared();
        match self.sizes.as_ref().map(|sizes| (sizes.waiting(id), sizes.is_unknown(id))) {
            Some((Some(waiting), _)) => Ok(&waiting.shape),
            Some((None, true)) if !data.buffer(id).role.input || !self.try_settled()?.is_set(id) => {
                let why = "its shape is not known before the inputs are set and run";
                Err(self.plan.graph.error(data.subject(id), Mistake::Invalid(why.into())).into())
            }
            _ => Ok(data.buffer(id).shape()),
        }
    }

    /// The shape to give an input so that it agrees with what has been set since the last run: its
    /// [`shape`](Self::shape), but with the new value of each name.
    ///
    /// # Errors
    /// As [`shape`](Self::shape), if that is needed for some axis.
    pub fn next_shape(&self, buffer: BufferId) -> Result<Vec<usize>> {
        let (Some(sizes), Some(axes)) = (&self.sizes, self.axes(self.resolve_any(buffer)?)) else {
            return self.full_shape(buffer).map(<[_]>::to_vec);
        };
        let extent = |(position, axis): (usize, &Axis)| {
            let given = if let Axis::Name(name) = *axis { sizes.given_value(name) } else { axis.fixed() };
            given.map_or_else(|| self.full_shape(buffer).map(|shape| shape[position]), Ok)
        };
        axes.iter().enumerate().map(extent).collect()
    }

    /// Takes the sizes of the inputs now, as the next run would. Then [`plan`](Self::plan) is for those.
    ///
    /// # Errors
    /// If the inputs disagree about a name, or the graph cannot run at their size. Then nothing changes.
    pub fn follow_inputs(&mut self) -> Result<()> {
        let Some(sizes) = &mut self.sizes else { return Ok(()) };
        if !sizes.may_change() && self.runtime.cluster().is_none() {
            sizes.forget_given();
            return Ok(());
        }
        self.runs.settle()?;
        let mut engine = self.engine.lock();
        let followed = sizes.follow(&self.runtime, &mut engine);
        self.plans = engine.lineage();
        drop(engine);
        if !std::sync::Arc::ptr_eq(&self.plan, self.plans.latest()) {
            self.take_plan();
        }
        followed
    }

    /// The graph as it was declared, at the sizes of the inputs.
    pub(super) fn graph_for_inputs(&mut self) -> Result<Graph> {
        self.follow_inputs()?;
        Ok(self.sizes.as_ref().map_or_else(|| Ok(self.plan.graph.clone()), |sizes| sizes.current_graph())?)
    }

    /// Gives its contents and params to a pipeline with the same buffers. Neither may have run.
    pub(super) fn hand_inputs_to(&self, other: &mut Self) -> Result<()> {
        other.values = self.values();
        other.params_changed = true;
        let mut engine = self.try_settled()?;
        engine.check_inputs()?;
        engine.hand_contents_to(&mut *other.try_settled()?)
    }

    /// Goes on with the latest plan, which may be for other sizes. Params that were set keep their values.
    fn take_plan(&mut self) {
        self.plan = self.plans.latest().clone();
        let mut values = self.plan.work.param_values();
        if let Some(sizes) = &mut self.sizes {
            self.params_changed = sizes.set_params.restore(self.plan.graph.declared(), &mut values);
        }
        self.values = values.into();
        self.checked = false;
    }

    /// The current index of a buffer of the graph that was compiled.
    #[cold]
    pub(super) fn moved_buffer(&self, buffer: BufferId) -> Result<BufferIndex> {
        let compiled = self.compiled();
        compiled.resolve_any(buffer).map_err(|mistake| self.refuse(mistake))?;
        let name = compiled.buffer_name(buffer.id);
        self.plan.graph.declared().buffer_named(&name, buffer.id).ok_or_else(|| self.absent(&name))
    }

    /// The current index of a param of the graph that was compiled.
    #[cold]
    pub(super) fn moved_param<T>(&self, param: Param<T>) -> Result<usize> {
        let declared = self.compiled().resolve_param(param.graph, param.index);
        let name = &declared.ok_or_else(|| self.refuse(Mistake::Foreign("param")))?.name;
        self.plan.graph.declared().param_named(name, param.index as usize).ok_or_else(|| self.absent(name))
    }

    fn compiled(&self) -> &Catalog {
        self.sizes.as_ref().map_or(&self.plan.graph, |sizes| &sizes.graph.graph).declared()
    }

    fn absent(&self, name: &str) -> Error {
        self.invalid(&format!("at its present size, the graph has no `{name}`"))
    }

    /// The shape that `len` bytes give a buffer that follows names. `None` for any other buffer.
    pub(super) fn shape_for(&self, buffer: BufferId, len: usize) -> Result<Option<Vec<usize>>> {
        let id = self.resolve_any(buffer)?;
        let Some(axes) = self.axes(id) else { return Ok(None) };
        let data = self.plan.graph.declared();
        let len = self.elements_in(id, len)?;
        let fits = |shape: &Vec<usize>| shape.iter().product::<usize>() == len;
        let next = || self.next_shape(buffer).ok().filter(fits);
        let last = || self.full_shape(buffer).ok().map(<[_]>::to_vec).filter(fits);
        let shape = shape_of_len(axes, len).or_else(next).or_else(last).ok_or_else(|| {
            let axes = self.describe(id);
            let why = format!(
                "{len} elements do not tell its shape, {axes}; use `set_shaped`, or `set_size` first"
            );
            self.plan.graph.error(data.subject(id), Mistake::Invalid(why))
        })?;
        Ok(Some(shape))
    }

    pub(crate) fn axes(&self, buffer: BufferIndex) -> Option<&[Axis]> {
        self.sizes.as_ref()?.graph.names.axes(buffer)
    }

    pub(super) fn note_given(&mut self, buffer: BufferIndex) {
        if let Some(sizes) = &mut self.sizes {
            sizes.note_given(buffer);
        }
    }

    /// Returns the number of elements, if a buffer might have this shape.
    fn check_shape(&self, id: BufferIndex, shape: &[usize]) -> Result<usize> {
        let data = self.plan.graph.declared();
        let allows = |(axis, extent): (&Axis, &usize)| !matches!(axis, Axis::Fixed(fixed) if fixed != extent);
        let is_allowed = match self.axes(id) {
            Some(axes) => axes.len() == shape.len() && axes.iter().zip(shape).all(allows),
            None => shape == data.buffer(id).shape(),
        };
        let mistake = match BufferDecl::is_addressable(data.buffer(id).ty, shape) {
            true if is_allowed => return Ok(shape.iter().product()),
            true => {
                Mistake::Invalid(format!("its shape is {}, so it cannot be {shape:?}", self.describe(id)))
            }
            false => Mistake::TooLarge(shape.to_vec()),
        };
        Err(self.plan.graph.error(Subject::Buffer(data.handle(id)), mistake).into())
    }

    /// A buffer's shape with its names, as in `[h, w, 3]`.
    fn describe(&self, id: BufferIndex) -> String {
        let (Some(sizes), Some(axes)) = (&self.sizes, self.axes(id)) else {
            return format!("{:?}", self.plan.graph.declared().buffer(id).shape());
        };
        let word = |axis: &Axis| match *axis {
            Axis::Fixed(extent) => extent.to_string(),
            Axis::Name(name) => sizes.graph.names.names[name].name.clone().unwrap_or("any".into()),
            Axis::Derived => "any".into(),
        };
        format!("[{}]", axes.iter().map(word).collect::<Vec<_>>().join(", "))
    }
}
