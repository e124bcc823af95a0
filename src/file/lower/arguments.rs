//! Reads the arguments of a kernel or host function, and the buffers that other nodes name.

use super::lowering::Lowering;
use crate::file::error::{At, Outcome, fail, unknown};
use crate::file::expr;
use crate::file::syntax::{self, ArgumentTable, Num, Pair, REDUCTIONS, Target, Values};
use crate::graph::{Argument, BufferId, BufferIndex, BufferUse, Mode, Operand, Pattern, Scalar};
use crate::types::ElementType;

impl Lowering<'_> {
    /// A buffer that comes with no mode gets `bare`.
    pub(super) fn argument(&self, argument: &syntax::Argument, bare: Mode) -> Outcome<Operand> {
        match argument {
            syntax::Argument::Bare(Num::Text(name)) if self.names_buffer(name) => {
                Ok(Operand::Buffer(self.whole(self.buffer(name)?, bare)))
            }
            syntax::Argument::Bare(number) => {
                Ok(Operand::Value(Argument::Scalar(Scalar::single(None, self.term(number)?))))
            }
            syntax::Argument::Vector(lanes) => self.vector(None, lanes.iter()).map(Operand::Value),
            syntax::Argument::Whole(mode, name) => Ok(Operand::Buffer(self.whole(self.buffer(name)?, *mode))),
            syntax::Argument::Table(table) => self.table(table, bare),
        }
    }

    fn vector<'n>(&self, ty: Option<ElementType>, lanes: impl Iterator<Item = &'n Num>) -> Outcome<Argument> {
        let lanes =
            lanes.enumerate().map(|(index, lane)| self.term(lane).at(index)).collect::<Outcome<_>>()?;
        let scalar = Scalar { ty, lanes };
        if ty.is_some() && scalar.lanes.iter().all(|lane| lane.is_constant()) {
            scalar.encode(&[])?;
        }
        Ok(Argument::Scalar(scalar))
    }

    fn table(&self, table: &ArgumentTable, bare: Mode) -> Outcome<Operand> {
        if table.kinds() != 1 {
            return fail(
                "an argument needs exactly one of read, write, read_write, overwrite, reduce, buffer, local, sampler, \
                 bytes, null, or a type such as u32",
            );
        }
        if table.op.is_some() && table.reduce.is_none() {
            return fail("`op` goes with `reduce`").at("op");
        }
        if let Some((key, mode, name)) = table.accesses().next() {
            let mode = match mode {
                Mode::Inferred => bare,
                Mode::Reduce(_) => reduction(table.op.as_deref()).at("op")?,
                mode => mode,
            };
            let access =
                self.part(self.buffer(name).at(key)?, mode, table.tile.as_deref(), table.range.as_deref())?;
            let pattern =
                table.pattern.as_deref().map(|pattern| self.pattern(pattern)).transpose().at("pattern")?;
            return Ok(Operand::Buffer(access.with_pattern(pattern)));
        }
        if table.narrows() || table.cast.is_some() {
            return fail("`range`, `tile`, `pattern` and `cast` go with a buffer");
        }
        if table.null == Some(true) {
            return Ok(Operand::Value(Argument::Null));
        }
        Ok(Operand::Value(match (table.typed().next(), &table.local, &table.sampler) {
            (Some((_, Values::List(lanes))), ..)
                if lanes.iter().any(|lane| matches!(lane, Values::List(_))) =>
            {
                return fail("a vector is one list of numbers");
            }
            (Some((ty, values)), ..) => self.vector(Some(ty), values.flatten().into_iter()).at(ty.name())?,
            (_, Some(bytes), _) => Argument::Local(self.size(bytes).at("local")?),
            (_, _, Some(name)) => {
                let missing = || unknown("sampler", name, self.unit.file.samplers.names());
                Argument::Sampler(*self.samplers.get(&**name).ok_or_else(missing).at("sampler")?)
            }
            _ => Argument::Bytes(table.bytes.as_deref().unwrap_or_default().to_vec()),
        }))
    }

    fn pattern(&self, pattern: &syntax::Pattern) -> Outcome<Pattern> {
        match pattern {
            syntax::Pattern::Word(word) if word.trim().eq_ignore_ascii_case("element") => {
                Ok(Pattern::Element)
            }
            syntax::Pattern::Word(word) => {
                let hint = crate::types::did_you_mean(word, ["element"]);
                fail(format!("a pattern is \"element\" or {{ halo = rows }}, not `{word}`{hint}"))
            }
            syntax::Pattern::Halo(rows) => self.size(&rows.halo).map(Pattern::Halo).at("halo"),
        }
    }

    pub(super) fn whole(&self, buffer: BufferIndex, mode: Mode) -> BufferUse {
        BufferUse::new(self.data().handle(buffer), mode)
    }

    /// An access to a buffer or one of its tiles, whole or in a range. A computed range is left to the caller.
    pub(super) fn part(
        &self,
        buffer: BufferIndex,
        mode: Mode,
        tile: Option<&[Num]>,
        range: Option<&Pair<Num>>,
    ) -> Outcome<BufferUse> {
        let buffer = tile.map_or(Ok(buffer), |tile| self.tile(buffer, tile)).at("tile")?;
        match (range, self.computed_range(range)?) {
            (Some(range), None) => Ok(self.whole(buffer, mode).with_range(self.range(range).at("range")?)),
            _ => Ok(self.whole(buffer, mode)),
        }
    }

    pub(super) fn target(&self, target: &Target) -> Outcome<BufferIndex> {
        match target {
            Target::Whole(name) => self.buffer(name),
            Target::Tile(of) => self.tile(self.buffer(&of.buffer).at("buffer")?, &of.tile).at("tile"),
        }
    }

    pub(super) fn handle(&self, target: &Target) -> Outcome<BufferId> {
        Ok(self.data().handle(self.target(target)?))
    }

    fn tile(&self, buffer: BufferIndex, position: &[Num]) -> Outcome<BufferIndex> {
        let name = || self.data().buffer_name(buffer);
        let Some(tiling) = self.data().buffer(buffer).tiling() else {
            return fail(format!("`{}` has no tiles; declare them with `tiles`", name()));
        };
        let position =
            position.iter().enumerate().map(|(axis, at)| expr::size(self.constant(at).at(axis)?).at(axis));
        let position: smallvec::SmallVec<[usize; 4]> = position.collect::<Outcome<_>>()?;
        let outside =
            || format!("`{}` has a grid of {:?} tiles, and no tile {position:?}", name(), tiling.grid);
        Ok(tiling.tile(&position).ok_or_else(outside)?)
    }
}

fn reduction(op: Option<&str>) -> Outcome<Mode> {
    let Some(op) = op else { return fail("`reduce` needs an `op`: add, min or max") };
    match REDUCTIONS.iter().find(|(word, _)| word.eq_ignore_ascii_case(op.trim())) {
        Some(&(_, op)) => Ok(Mode::Reduce(op)),
        None => {
            let hint = crate::types::did_you_mean(op, REDUCTIONS.map(|(word, _)| word));
            fail(format!("`op` is add, min or max, not `{op}`{hint}"))
        }
    }
}
