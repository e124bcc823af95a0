//! Finds the mistakes that need no machine or driver to see.

use std::sync::atomic::Ordering;

use rustc_hash::FxHashSet;

use super::{
    Access, Argument, BufferIndex, Contents, Declarations, Graph, GraphError, Launch, MAX_NESTING, Mistake,
    Mode, Node, NodeId, Op, ParamKind, ReduceOp, Scalar, Scope, Subject, Term,
};

impl Graph {
    /// Reports the first mistake that can be seen without a machine. Planning does this too. A shape name
    /// that has no value yet counts as a likely one.
    ///
    /// # Errors
    /// That mistake, with the node or buffer that it is in.
    pub fn validate(&self) -> Result<(), GraphError> {
        self.at_start().map(drop)
    }

    /// Takes each size as the number that it is now.
    pub(super) fn validate_numbers(&self) -> Result<(), GraphError> {
        let data = self.declared();
        if let Some((subject, mistake)) = &data.mistake {
            return Err(self.error(*subject, mistake.clone()));
        }
        for (id, buffer) in data.buffer_ids().zip(&data.buffers) {
            if buffer.details().is_some() {
                contents(data, id)
                    .and_then(|()| used(data, id))
                    .map_err(|mistake| self.error(data.subject(id), mistake))?;
            }
        }
        names(data).map_err(|mistake| self.error(Subject::Graph, mistake))?;
        let (mut open, mut plain) = (Vec::new(), true);
        for id in data.node_ids() {
            if !is_plainly_right(data, id) {
                node(data, id, &mut open).map_err(|mistake| self.error(Subject::Node(id), mistake))?;
                plain &= matches!(data.node(id), Node { op: Op::Host(_), options: None, .. })
                    && !data.accesses(id).iter().any(|access| matches!(access.mode, Mode::Reduce(_)));
            }
        }
        if let Some(&id) = open.last() {
            let why = "it is never closed: its end is missing, or the graph was cloned or a panic caught in its body";
            return Err(self.error(Subject::Node(id), Mistake::Invalid(why.into())));
        }
        data.plain.0.store(plain, Ordering::Relaxed);
        Ok(())
    }
}

impl Declarations {
    /// Whether validation found only host functions, with no options and no reductions, and nothing has
    /// changed since. Such graphs can be huge, and passes that would find nothing in them ask this first.
    pub fn is_known_plain(&self) -> bool {
        self.plain.0.load(Ordering::Relaxed)
    }

    /// Checks one node that is to run by itself, as on a stream.
    #[inline]
    pub fn check_node(&self, id: NodeId) -> Result<(), Mistake> {
        if self.node(id).reads_values() {
            return Err(Mistake::ValueOutsideRun);
        }
        node(self, id, &mut Vec::new())
    }
}

fn invalid(why: impl Into<String>) -> Result<(), Mistake> {
    Err(Mistake::Invalid(why.into()))
}

fn names(data: &Declarations) -> Result<(), Mistake> {
    let buffers = data.buffers.iter().map(|buffer| data.text(buffer.name));
    let params = data.params.iter().filter(|param| param.kind != ParamKind::Index).map(|param| &*param.name);
    let mut seen = FxHashSet::default();
    match buffers.chain(params).find(|name| !name.is_empty() && !seen.insert(*name)) {
        Some(name) => Err(Mistake::DuplicateName(name.into())),
        None => Ok(()),
    }
}

fn contents(data: &Declarations, id: BufferIndex) -> Result<(), Mistake> {
    let buffer = data.buffer(id);
    match buffer.contents() {
        Contents::Data(bytes) if bytes.len() != buffer.bytes() => Err(Mistake::WrongLength {
            buffer: data.buffer_name(id).into(),
            len: buffer.len,
            given: bytes.len() / buffer.ty.size(),
        }),
        Contents::Fill(value) => Scalar::single(Some(buffer.ty), Term::Number(*value)).encode(&[]).map(drop),
        _ => Ok(()),
    }
}

/// A quick test that passes most nodes of a large host graph: a few ranges of different plain buffers.
#[inline]
fn is_plainly_right(data: &Declarations, id: NodeId) -> bool {
    let (node, mut seen) = (data.node(id), 0u64);
    let is_plain = |access: &Access| {
        let (buffer, bit) = (data.buffer(access.buffer), 1 << (access.buffer.index() % 64));
        let is_new = seen & bit == 0;
        seen |= bit;
        let is_special = buffer.details().is_some() || matches!(access.mode, Mode::Reduce(_));
        is_new && !is_special && access.start <= access.end && access.end <= buffer.len
    };
    matches!(node.op, Op::Host(_)) && node.options.is_none() && data.accesses(id).iter().all(is_plain)
}

/// `open` holds the brackets around the node.
#[inline(never)]
fn node(data: &Declarations, id: NodeId, open: &mut Vec<NodeId>) -> Result<(), Mistake> {
    let (node, accesses) = (data.node(id), data.accesses(id));
    let mut special = false;
    for access in accesses {
        let buffer = data.buffer(access.buffer);
        if access.end > buffer.len || access.start > access.end {
            let (name, range) = (data.buffer_name(access.buffer).into(), access.range());
            return Err(match access.start > access.end && access.start <= buffer.len {
                true => Mistake::RangeBackwards { buffer: name, range },
                false => Mistake::RangePastEnd { buffer: name, range, len: buffer.len },
            });
        }
        special |= buffer.details().is_some() || matches!(access.mode, Mode::Reduce(_));
    }
    if special {
        special_accesses(data, &node.op, accesses)?;
    }
    if let Some(options) = &node.options {
        if let Some(&other) = options.after.iter().find(|other| **other >= id || open.contains(other)) {
            let known = data.nodes.get(other.index());
            return Err(
                known.map_or(Mistake::Foreign("node"), |_| Mistake::AfterLater(data.node_name(other).into()))
            );
        }
        if options.cost_us.is_some_and(|cost| !(cost.is_finite() && cost >= 0.0)) {
            return invalid("`cost_us` must be a number of microseconds, 0 or more");
        }
        options.scalars.iter().try_for_each(|(_, term)| in_scope(data, term, open))?;
        for range in &options.ranges {
            [&range.start, &range.end].into_iter().try_for_each(|term| in_scope(data, term, open))?;
            check_not_image(data, accesses[range.access].buffer)?;
        }
    }
    match &node.op {
        Op::Host(_) => disjoint(data, accesses),
        Op::Foreign(_) => foreign(data, accesses),
        Op::Kernel(launch) => kernel(data, launch, open),
        Op::Fill(value) => in_scope(data, value, open),
        Op::Swap => swap(data, accesses[0].buffer, accesses[1].buffer),
        Op::Copy if !data.buffer(accesses[0].buffer).ty.matches(data.buffer(accesses[1].buffer).ty) => {
            incompatible(data, accesses[0].buffer, accesses[1].buffer, "type")
        }
        Op::Copy if accesses[0].overlap(&accesses[1]).is_some() => {
            invalid("its source and destination overlap; copy through another buffer")
        }
        Op::Begin(_) if open.len() == MAX_NESTING => Err(Mistake::NestedTooDeep { limit: MAX_NESTING }),
        Op::Begin(scope) => {
            if let Scope::Repeat { rounds, .. } | Scope::While { rounds, .. } = &**scope {
                in_scope(data, rounds, open)?;
            }
            open.push(id);
            if let Scope::While { condition, .. } | Scope::If { condition } = &**scope {
                in_scope(data, condition, open)?;
            }
            Ok(())
        }
        Op::End => {
            open.pop();
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The rules for images, tiles and reductions.
fn special_accesses(data: &Declarations, op: &Op, accesses: &[Access]) -> Result<(), Mistake> {
    let whole = |access: &Access| data.buffer(access.buffer).tile_of().unwrap_or(access.buffer);
    for (index, access) in accesses.iter().enumerate() {
        let (buffer, name) = (data.buffer(access.buffer), || data.buffer_name(access.buffer));
        let reduces = matches!(access.mode, Mode::Reduce(_));
        if buffer.image().is_some() && (reduces || access.range() != (0..buffer.len)) {
            return invalid(format!("`{}` is an image, so it can only be read or written whole", name()));
        }
        if let Mode::Reduce(op) = access.mode
            && !(buffer.ty.is_number() || op == ReduceOp::Add && buffer.ty.scalar().is_float())
        {
            return invalid(format!(
                "it reduces into `{}`, which holds {}; records cannot be reduced, and complex numbers only by `add`",
                name(),
                buffer.ty
            ));
        }
        let mut others =
            accesses.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, other)| other);
        if reduces && others.clone().any(|other| other.overlap(access).is_some()) {
            return invalid(format!("it reduces into `{}`, so it cannot also use it in another way", name()));
        }
        if buffer.tiling().is_some()
            && access.mode.writes()
            && !matches!(op, Op::Copy)
            && others.any(|other| {
                other.buffer != access.buffer && whole(other) == access.buffer && other.mode.writes()
            })
        {
            return invalid(format!("it writes both the whole of `{}` and one of its tiles", name()));
        }
    }
    Ok(())
}

/// A host function must not get a mutable slice that overlaps another.
#[inline]
fn disjoint(data: &Declarations, accesses: &[Access]) -> Result<(), Mistake> {
    let aliased = |access: &Access| Err(Mistake::Aliased(data.buffer_name(access.buffer).into()));
    if accesses.len() <= 8 {
        for (index, a) in accesses.iter().enumerate() {
            for b in &accesses[..index] {
                if a.buffer == b.buffer && (a.mode.writes() || b.mode.writes()) && a.overlap(b).is_some() {
                    return aliased(a);
                }
            }
        }
        return Ok(());
    }
    let mut sorted: Vec<_> = accesses.iter().filter(|access| access.start < access.end).collect();
    sorted.sort_unstable_by_key(|access| (access.buffer, access.start));
    for buffer in sorted.chunk_by(|a, b| a.buffer == b.buffer) {
        let (mut used, mut written) = (0, 0);
        for access in buffer {
            if access.start < if access.mode.writes() { used } else { written } {
                return aliased(access);
            }
            used = used.max(access.end);
            written = if access.mode.writes() { access.end } else { written };
        }
    }
    Ok(())
}

/// OpenCL has no memory object of no bytes.
fn foreign(data: &Declarations, accesses: &[Access]) -> Result<(), Mistake> {
    match accesses.iter().find(|access| access.range().is_empty()) {
        Some(empty) if !Declarations::writes_only_nothing(accesses) => invalid(format!(
            "it uses no elements of `{}`, so that has no memory object",
            data.buffer_name(empty.buffer)
        )),
        _ => Ok(()),
    }
}

fn kernel(data: &Declarations, launch: &Launch, open: &[NodeId]) -> Result<(), Mistake> {
    let Launch { global, local, offset, .. } = launch;
    if !(1..=3).contains(&global.len()) {
        return invalid("a kernel needs a `global` size of one to three axes");
    }
    for (key, size) in [("local", local), ("offset", offset)] {
        if !size.is_empty() && size.len() != global.len() {
            return invalid(format!("`{key}` {size:?} must have as many axes as `global` {global:?}"));
        }
    }
    if global.iter().zip(local).any(|(&global, &local)| local == 0 || global % local != 0) {
        return Err(Mistake::UnevenWorkGroups { global: global.clone(), local: local.clone() });
    }
    let too_far = |(global, offset): (&usize, &usize)| global.checked_add(*offset).is_none();
    if launch.work_items() > isize::MAX as usize || global.iter().zip(offset).any(too_far) {
        return invalid(format!("`global` {global:?} is too large to launch"));
    }
    if let Some(position) =
        launch.casts.iter().find(|&&at| !matches!(launch.arguments[at], Argument::Buffer(_)))
    {
        return invalid(format!("argument {} is cast, but only a buffer can be", position + 1));
    }
    launch.computed.iter().try_for_each(|axis| in_scope(data, &axis.size, open))?;
    for argument in &launch.arguments {
        match argument {
            Argument::Scalar(scalar) if ![1, 2, 3, 4, 8, 16].contains(&scalar.lanes.len()) => {
                return invalid(format!("a vector has 2, 3, 4, 8 or 16 values, not {}", scalar.lanes.len()));
            }
            Argument::Scalar(scalar) => {
                scalar.lanes.iter().try_for_each(|lane| in_scope(data, lane, open))?
            }
            Argument::Local(0) => return invalid("a `local` argument needs at least one byte"),
            Argument::Sampler(sampling) => sampling.check().map_err(Mistake::Invalid)?,
            _ => {}
        }
    }
    Ok(())
}

fn check_not_image(data: &Declarations, buffer: BufferIndex) -> Result<(), Mistake> {
    if data.buffer(buffer).image().is_some() {
        let name = data.buffer_name(buffer);
        return invalid(format!("`{name}` is an image, so it can only be read or written whole"));
    }
    Ok(())
}

fn used(data: &Declarations, id: BufferIndex) -> Result<(), Mistake> {
    let Some(rows) = data.buffer(id).used() else { return Ok(()) };
    check_not_image(data, id)?;
    if data.buffer(id).shape().is_empty() {
        return invalid("`used` counts along the first axis, and it has none");
    }
    in_scope(data, rows, &[])?;
    data.fixed_value(rows).map_or(Ok(()), |rows| data.buffer(id).used_rows(rows).map(drop))
}

/// A loop's counter has a value only inside that loop, and a buffer only at its own elements.
fn in_scope(data: &Declarations, term: &Term, open: &[NodeId]) -> Result<(), Mistake> {
    for read in data.value_reads(term) {
        let ty = data.buffer(read.buffer).ty;
        if !ty.is_number() {
            let name = data.buffer_name(read.buffer);
            return invalid(format!("a value or condition needs a plain number, but `{name}` holds {ty}"));
        }
        if data.buffer(read.buffer).len > 1 {
            check_not_image(data, read.buffer)?;
        }
        read.index.map(|index| data.element_index(read.buffer, index)).transpose()?;
    }
    let counts = |id: &NodeId, param: u32| match &data.node(*id).op {
        Op::Begin(scope) => {
            matches!(**scope, Scope::Repeat { index, .. } | Scope::While { index, .. } if index == param)
        }
        _ => false,
    };
    let stray = term.any_param(&mut |_, param| {
        data.params[param as usize].kind == ParamKind::Index && !open.iter().any(|id| counts(id, param))
    });
    if stray { invalid("it uses the counter of a loop that it is not inside") } else { Ok(()) }
}

fn swap(data: &Declarations, first: BufferIndex, second: BufferIndex) -> Result<(), Mistake> {
    let (a, b) = (data.buffer(first), data.buffer(second));
    let grid = |id| data.buffer(id).tiling().map(|tiling| (data.buffer(id).shape(), &tiling.grid));
    let checks = [
        ("type", !a.ty.matches(b.ty)),
        ("size", a.len != b.len),
        ("image format", a.image() != b.image()),
        ("tiles", grid(first) != grid(second)),
    ];
    checks
        .iter()
        .find(|(_, differs)| *differs)
        .map_or(Ok(()), |(what, _)| incompatible(data, first, second, what))
}

fn incompatible(
    data: &Declarations,
    first: BufferIndex,
    second: BufferIndex,
    what: &'static str,
) -> Result<(), Mistake> {
    let [first, second] = [first, second].map(|id| data.buffer_name(id).into());
    Err(Mistake::Incompatible { first, second, what })
}
