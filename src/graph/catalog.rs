//! The buffers, params and programs of a graph, and the checks of their handles.

use std::borrow::Cow;
use std::ops::Range;

use super::{
    Access, BufferDecl, BufferId, BufferIndex, Mistake, Param, ParamDecl, ParamKind, Program, Span, Subject,
    Term, Tiling,
};
use crate::types::{ElementType, ImageFormat, ImageSize, Number, Source};

/// What nodes refer to: buffers, params and programs.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// Tells this graph's handles from another's.
    pub identity: u32,
    /// The stamp of whatever is declared next. It changes when a graph parts from its clones.
    pub stamp: u32,
    pub buffers: Vec<BufferDecl>,
    pub params: Vec<ParamDecl>,
    pub programs: Vec<ProgramDecl>,
    /// The names of every buffer and node; each holds a span.
    pub names: String,
    /// The first mistake that only the declaring call could see.
    pub mistake: Option<(Subject, Mistake)>,
}

#[derive(Clone, Debug)]
pub(crate) struct ProgramDecl {
    pub name: String,
    pub source: Source,
    /// Macros whose values follow shape names. They join the source's options once those have values.
    pub defines: Vec<(String, Term)>,
    /// As a buffer's.
    pub stamp: u32,
}

/// The most tiles in one buffer.
const MAX_TILES: usize = 1 << 20;

impl Catalog {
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

    /// The size of all its buffers.
    pub fn bytes(&self) -> usize {
        self.buffers.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.bytes()))
    }

    pub fn add_buffer(&mut self, name: &str, ty: ElementType, shape: &[usize]) -> BufferIndex {
        let id = BufferIndex(self.buffers.len() as u32);
        let shape = if BufferDecl::is_addressable(ty, shape) {
            shape
        } else {
            let handle = BufferId { id, graph: self.identity ^ self.stamp };
            self.report(Subject::Buffer(handle), Mistake::TooLarge(shape.to_vec()));
            &[0]
        };
        let (name, len) = (self.intern(name), shape.iter().product());
        let mut buffer = BufferDecl::new(name, ty, len, self.stamp);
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

    #[inline(always)]
    pub fn resolve_any(&self, buffer: BufferId) -> Result<&BufferDecl, Mistake> {
        match self.buffers.get(buffer.id.index()) {
            Some(found) if buffer.graph == self.identity ^ found.stamp => Ok(found),
            _ if buffer.id == Tiling::OUTSIDE => Err(Mistake::NoSuchTile),
            _ => Err(Mistake::Foreign("buffer")),
        }
    }

    /// Divides a buffer into `grid` tiles.
    pub fn add_tiles(&mut self, id: BufferIndex, grid: &[usize]) -> Result<Tiling, Mistake> {
        let invalid = |why: String| Err(Mistake::Invalid(why));
        let buffer = self.buffer(id);
        let (ty, shape) = (buffer.ty, buffer.shape().to_vec());
        if buffer.image().is_some() || buffer.tiling().is_some() {
            return invalid("an image, or a buffer that has tiles already, cannot be tiled".into());
        }
        if !buffer.extents().is_empty() {
            return invalid("a buffer whose shape has names can be tiled only in a graph file".into());
        }
        if grid.is_empty() || grid.len() != shape.len() {
            return invalid(format!(
                "tiles {grid:?} must give one count for each axis of the shape {shape:?}"
            ));
        }
        for (&count, &extent) in grid.iter().zip(&shape) {
            if count == 0 || count > extent || extent.div_ceil(count) * (count - 1) >= extent {
                return Err(Mistake::EmptyTile { extent, tiles: count });
            }
        }
        if grid.iter().product::<usize>() > MAX_TILES {
            return Err(Mistake::TooManyTiles { grid: grid.to_vec(), limit: MAX_TILES });
        }
        let tiling = Tiling::new(shape, grid.to_vec(), BufferIndex(self.buffers.len() as u32));
        for tile in tiling.tiles() {
            let shape: Vec<_> = tiling.spans(tile).iter().map(Range::len).collect();
            self.add_buffer("", ty, &shape);
            self.buffer_mut(tile).details_mut().tile_of = Some(id);
        }
        self.buffer_mut(id).details_mut().tiling = Some(tiling.clone());
        Ok(tiling)
    }

    /// `access` itself, or the accesses to tiles that it stands for.
    pub fn spread(&self, access: Access) -> impl Iterator<Item = Access> {
        let tiling = self.buffer(access.buffer).tiling();
        let tiles = tiling.into_iter().flat_map(move |tiling| tiling.spread(access));
        tiles.chain(tiling.is_none().then_some(access))
    }

    pub fn add_param<T>(&mut self, name: &str, value: Number, kind: ParamKind) -> Param<T> {
        self.params.push(ParamDecl { name: name.to_owned(), value, kind, stamp: self.stamp });
        Param::new(self.identity ^ self.stamp, self.params.len() as u32 - 1)
    }

    /// The declaration behind a param's handle, if this graph made it.
    pub fn resolve_param(&self, graph: u32, index: u32) -> Option<&ParamDecl> {
        self.params.get(index as usize).filter(|found| graph == self.identity ^ found.stamp)
    }

    /// The buffer or tile with this name, which is nearly always at `likely`.
    pub fn buffer_named(&self, name: &str, likely: BufferIndex) -> Option<BufferIndex> {
        let has_name = |&id: &BufferIndex| id.index() < self.buffers.len() && self.buffer_name(id) == name;
        // A tile's name is slow to make.
        let others =
            self.buffer_ids().filter(|&id| name.ends_with(']') || self.buffer(id).tile_of().is_none());
        std::iter::once(likely).chain(others).find(has_name)
    }

    /// The index of the param with this name, which is nearly always `likely`.
    pub fn param_named(&self, name: &str, likely: usize) -> Option<usize> {
        let has_name = |&index: &usize| self.params.get(index).is_some_and(|param| param.name == name);
        std::iter::once(likely).chain(0..self.params.len()).find(has_name)
    }

    /// A param as a term.
    pub fn param_term(&self, index: u32) -> Term {
        Term::Param { graph: self.identity ^ self.params[index as usize].stamp, index }
    }

    /// The declared value of each param, by index.
    pub fn param_values(&self) -> Vec<Number> {
        self.params.iter().map(|param| param.value).collect()
    }

    /// The value of `term`, if it is the same in every run and every round.
    pub fn fixed_value(&self, term: &Term) -> Option<Number> {
        if term.is_constant() {
            return term.evaluate(&[]).ok();
        }
        let may_change = term.any_param(&mut |_, index| self.params[index as usize].kind != ParamKind::Fixed);
        if may_change { None } else { term.evaluate(&self.param_values()).ok() }
    }

    /// Whether `term` can change during a run, because it follows a loop's counter or a buffer.
    pub fn varies_in_run(&self, term: &Term) -> bool {
        term.reads_buffers()
            || term.any_param(&mut |_, index| self.params[index as usize].kind == ParamKind::Index)
    }

    pub fn add_program(&mut self, name: String, source: Source) -> Program {
        self.programs.push(ProgramDecl { name, source, defines: Vec::new(), stamp: self.stamp });
        Program { graph: self.identity ^ self.stamp, index: self.programs.len() as u32 - 1 }
    }

    #[cold]
    pub fn report(&mut self, subject: Subject, mistake: Mistake) {
        self.mistake.get_or_insert((subject, mistake));
    }

    #[inline(always)]
    pub fn intern(&mut self, name: &str) -> Span {
        let start = self.names.len();
        self.names.push_str(name);
        Span::new(start..self.names.len())
    }

    #[inline]
    pub fn text(&self, span: Span) -> &str {
        &self.names[span.range()]
    }

    /// The name given, or one made from its position.
    pub fn buffer_name(&self, id: BufferIndex) -> Cow<'_, str> {
        let buffer = self.buffer(id);
        match (self.text(buffer.name), buffer.tile_of()) {
            (_, Some(whole)) => {
                let tiling = self.buffer(whole).tiling().expect("a tile's buffer is tiled");
                format!("{}{:?}", self.buffer_name(whole), tiling.position(id)).into()
            }
            ("", None) => format!("buffer{}", id.index()).into(),
            (name, None) => name.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::graph::Mode;

    #[test]
    fn a_range_spreads_to_exactly_the_elements_that_are_copied_into_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let shape: Vec<_> = (0..rng.usize(1..=5)).map(|_| rng.usize(1..=5)).collect();
            let grid: Vec<_> = shape.iter().map(|&extent| extent.div_ceil(rng.usize(1..=extent))).collect();
            let mut data = Catalog::default();
            let whole = data.add_buffer("x", ElementType::U8, &shape);
            let tiling = data.add_tiles(whole, &grid).unwrap();

            // For each element of the whole, its tile and its place there.
            let mut homes = vec![None; data.buffer(whole).len];
            for tile in tiling.tiles() {
                let copies = tiling.copies(tile);
                assert!(copies.len() <= tiling.most_copies());
                for (block, [in_tile, in_whole]) in copies {
                    for [from, to] in block.rows() {
                        for at in 0..block.size[0] {
                            homes[in_whole + to + at] = Some((tile, in_tile + from + at));
                        }
                    }
                }
            }
            let start = rng.usize(..=homes.len());
            let range = start..rng.usize(start..=homes.len());
            let parts: Vec<_> = tiling.spread(Access::new(whole, Mode::Read, range.clone())).collect();
            assert!(parts.iter().all(|part| !part.range().is_empty()));
            let spread = parts.iter().flat_map(|part| part.range().map(|at| Some((part.buffer, at))));
            assert!(spread.eq(homes[range].iter().copied().collect::<BTreeSet<_>>()), "{shape:?} {grid:?}");
        }
    }
}
