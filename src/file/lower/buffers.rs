//! Declares buffers and images.
//!
//! Contents are read first, since they bind the shape names that any other shape may use. Data that has
//! only a length comes after data that has a shape, so that it can use those names too.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::given::{Given, Supplied, split_member};
use super::lowering::{Loaded, Lowering, Meaning};
use crate::file::data::{
    Encoding, Input, Unusable, Wanted, byte_count, is_stdin, match_shape, shape_for, split_key,
};
use crate::file::error::{At, Fault, Outcome, fail, over_limit};
use crate::file::settings::Settings;
use crate::file::syntax::{Num, Storage, Values};
use crate::file::{Outputs, expr, limits};
use crate::graph::{BufferIndex, Contents, Data, Mistake, Term};
use crate::types::{ElementType, ImageFormat, ImageSize, Number};

/// A buffer or image on its way to being declared.
#[derive(Clone)]
struct Entry<'a, 'g> {
    name: &'a str,
    /// Its position, if it is one of a list.
    member: Option<usize>,
    storage: Storage<'a>,
    supplied: Option<&'g Supplied<'a>>,
    ty: Option<ElementType>,
    /// `Some` for an image.
    format: Option<ImageFormat>,
    /// As written: an image's are the fastest-varying first, and leave out the channels.
    axes: Option<&'a [Num]>,
    tiles: Option<&'a [Num]>,
    /// The shape of its contents, once they are known.
    found: Option<Vec<usize>>,
    loaded: Option<Contents>,
}

impl<'a> Entry<'a, '_> {
    fn place<T>(&self, outcome: Outcome<T>) -> Outcome<T> {
        outcome.at(self.name).at(if self.format.is_some() { "images" } else { "buffers" })
    }

    fn buffer_name(&self) -> Cow<'a, str> {
        self.member.map_or(self.name.into(), |position| format!("{}[{position}]", self.name).into())
    }

    fn axes_key(&self) -> &'static str {
        if self.format.is_some() { "size" } else { "shape" }
    }

    fn has_compound_type(&self) -> bool {
        self.ty.is_some_and(|ty| !ty.is_number())
    }

    fn channels(&self) -> Option<usize> {
        self.format.map(ImageFormat::channels).filter(|&channels| channels > 1)
    }

    /// The axes as written, in the order of the shape.
    fn ordered_axes(&self) -> Vec<&'a Num> {
        let mut axes: Vec<_> = self.axes.into_iter().flatten().collect();
        if self.format.is_some() {
            axes.reverse();
        }
        axes
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn buffers(&mut self, given: &Given<'a>) -> Outcome {
        let mut entries = self.entries(given)?;
        for flat in [false, true] {
            for entry in entries.iter_mut().filter(|entry| entry.storage.count.is_none()) {
                let outcome = self.bind_shape(entry, flat);
                entry.place(outcome)?;
            }
        }
        let mut tiles = 0usize;
        for entry in &entries {
            tiles = tiles.saturating_add(self.known_tiles(entry)?);
            entry.place(check_buffer_count(tiles).at("tiles"))?;
        }
        // Lists go last, so that the others keep their handles when a `count` follows the inputs.
        entries.sort_by_key(|entry| entry.storage.count.is_some());
        for entry in &mut entries {
            let outcome = match entry.storage.count {
                Some(count) => self.declare_list(entry, count, given).map(Meaning::Buffers),
                None if entry.storage.index.is_some() => fail("`index` goes with `count`").at("index"),
                None => self.declare_buffer(entry).map(Meaning::Buffer),
            };
            self.names.insert(entry.name, entry.place(outcome)?);
        }
        // Only now is it known which members a list has.
        given.contents.iter().try_for_each(|(name, _)| self.buffer(name).map(drop))
    }

    fn declare_list<'g>(
        &mut self,
        entry: &Entry<'a, 'g>,
        count: &'a Num,
        given: &'g Given<'a>,
    ) -> Outcome<Vec<BufferIndex>> {
        // A param has one value, so it must be worked out before the index has any.
        self.prepare(count, 0)?;
        entry.axes.into_iter().chain(entry.tiles).flatten().try_for_each(|number| self.prepare(number, 0))?;
        let count = self.size(count).at("count")?;
        check_buffer_count(self.data().buffers.len().saturating_add(count)).at("count")?;
        let mut members = Vec::with_capacity(count);
        for position in 0..count {
            let supplied =
                given.contents.iter().rfind(|(name, _)| split_member(name) == Some((entry.name, position)));
            let mut member =
                Entry { member: Some(position), supplied: supplied.map(|(_, it)| it), ..entry.clone() };
            if let Some(index) = entry.storage.index {
                self.declare(index, Meaning::Value(Term::Number(position.into()))).at("index")?;
            }
            self.bind_shape(&mut member, false)?;
            self.bind_shape(&mut member, true)?;
            members.push(self.declare_buffer(&mut member)?);
            self.built.lists.insert(members[position], entry.name.to_owned());
            if let Some(index) = entry.storage.index {
                self.names.swap_remove(index);
            }
        }
        Ok(members)
    }

    fn entries<'g>(&self, given: &'g Given<'a>) -> Outcome<Vec<Entry<'a, 'g>>> {
        let supplied: FxHashMap<_, _> =
            given.contents.iter().map(|(name, supplied)| (*name, supplied)).collect();
        let entry = |name: &'a str, storage, ty, format, axes, tiles| {
            let supplied = supplied.get(name).copied();
            Entry {
                name,
                member: None,
                storage,
                supplied,
                ty,
                format,
                axes,
                tiles,
                found: None,
                loaded: None,
            }
        };
        let mut entries = Vec::with_capacity(self.unit.file.buffers.0.len());
        for (name, buffer) in self.unit.file.buffers.iter() {
            let ty =
                buffer.r#type.as_deref().map(str::parse).transpose().at("type").at(name).at("buffers")?;
            entries.push(entry(
                name,
                buffer.storage(),
                ty,
                None,
                buffer.shape.as_deref(),
                buffer.tiles.as_deref(),
            ));
        }
        for (name, image) in self.unit.file.images.iter() {
            let format = match (&image.format, supplied.get(name)) {
                (Some(format), _) => format.parse().map_err(Fault::from),
                (None, Some(Supplied::Bound { format: Some(format), .. })) => Ok(*format),
                _ => Err("it needs a `format`, such as \"rgba/unorm8\"".into()),
            };
            let format: ImageFormat = format.at("format").at(name).at("images")?;
            entries.push(entry(
                name,
                image.storage(),
                Some(format.element()),
                Some(format),
                image.size.as_deref(),
                None,
            ));
        }
        Ok(entries)
    }

    /// Finds the shape of the entry's contents, if they are of the kind that `flat` asks for, and gives
    /// its names their values.
    fn bind_shape(&mut self, entry: &mut Entry<'a, '_>, flat: bool) -> Outcome {
        let Storage { load, data, fill, .. } = entry.storage;
        if usize::from(load.is_some()) + usize::from(data.is_some()) + usize::from(fill.is_some()) > 1 {
            return fail("give only one of `load`, `data` and `fill`");
        }
        let path = self.data_file(entry)?;
        let is_flat = match (&path, entry.supplied, data) {
            (Some(path), ..) => Encoding::of(path) == Ok(Encoding::Raw),
            (_, Some(_), _) => false,
            (_, _, Some(data)) => nested_shape(data).len() < 2 + usize::from(entry.has_compound_type()),
            _ => return Ok(()),
        };
        if is_flat != flat {
            return Ok(());
        }
        let wanted = self.wanted_shape(entry).at(entry.axes_key())?;
        let fit =
            |shape: &[usize]| wanted.as_ref().map_or(Ok(shape.to_vec()), |wanted| match_shape(shape, wanted));
        let found = match (path, entry.supplied, data) {
            (Some(_), ..) if flat && entry.ty.is_none() => {
                return fail("a .bin file has no type; give a `type`");
            }
            (Some(path), ..) => {
                let wanted = Wanted { ty: entry.ty, shape: wanted.as_deref(), format: entry.format };
                let Loaded { ty, shape, contents } = self.load(entry, &path, wanted).at("load")?;
                entry.ty = Some(ty);
                entry.loaded = Some(contents);
                shape
            }
            (_, Some(Supplied::Kept(ty)), _) => {
                entry.ty.get_or_insert(*ty);
                return Ok(());
            }
            (_, Some(Supplied::Bound { ty, shape, .. }), _) => {
                entry.ty.get_or_insert(*ty);
                fit(shape).map_err(|why| format!("it cannot be bound: {why}"))?
            }
            (_, _, Some(data)) => {
                let shape = data_shape(data, entry.ty).at("data")?;
                let fitted = match &wanted {
                    Some(wanted) if flat => shape_for(shape.iter().product(), wanted),
                    _ => fit(&shape),
                };
                fitted.map_err(|why| self.with_causes(entry, why)).at("data")?
            }
            _ => return Ok(()),
        };
        for (axis, &extent) in entry.ordered_axes().into_iter().zip(&found) {
            if let Some(name) = expr::lone_name(axis.text()).filter(|name| !self.names.contains_key(name)) {
                self.names.insert(name, Meaning::Value(Term::Number(extent.into())));
                self.binders.insert(name, entry.name);
            }
        }
        entry.found = Some(found);
        Ok(())
    }

    /// Reads a data file once, however many subgraphs and rounds want the same of it.
    fn load(&self, entry: &Entry<'a, '_>, path: &Path, wanted: Wanted<'_>) -> Outcome<Loaded> {
        let key = format!("{:?}", (path, wanted.ty, wanted.shape, wanted.format));
        if let Some(loaded) = self.shared.loaded.borrow().get(&key) {
            return Ok(loaded.clone());
        }
        if self.shared.settings.shapes_only && is_stdin(path) {
            return unread_stdin(wanted);
        }
        let unusable = |why: Unusable| Fault::naming(why.in_file(path));
        let input = Input::open(path, wanted).map_err(|why| match why {
            Unusable::Shape(why) => unusable(Unusable::Shape(self.with_causes(entry, why))),
            why => unusable(why),
        })?;
        let (ty, shape) = (input.ty, input.shape.clone());
        let Settings { shapes_only, defers_data, .. } = *self.shared.settings;
        let contents = if shapes_only {
            Contents::Unread
        } else {
            input.into_data(path, defers_data).map_err(|why| unusable(why.into()))?.into()
        };
        let loaded = Loaded { ty, shape, contents };
        self.shared.loaded.borrow_mut().insert(key, loaded.clone());
        Ok(loaded)
    }

    /// Adds to the message of a shape that does not fit where each of its names got its value.
    fn with_causes(&self, entry: &Entry<'a, '_>, mut message: String) -> String {
        let mut names = Vec::new();
        for axis in entry.axes.into_iter().flatten() {
            expr::for_each_name(axis.text(), |name, _| {
                names.extend((!names.contains(&name)).then_some(name))
            });
        }
        for name in names {
            let Some(Meaning::Value(Term::Number(value))) = self.names.get(name) else { continue };
            message += &match self.binders.get(name) {
                Some(binder) => format!("; `{name}` is {value}, from the data of `{binder}`"),
                None if self.unit.file.params.names().any(|param| param == name) => {
                    format!("; the param `{name}` is {value}")
                }
                None => format!("; `{name}` was set to {value}"),
            };
        }
        message
    }

    fn data_file(&self, entry: &Entry<'a, '_>) -> Outcome<Option<Cow<'a, Path>>> {
        Ok(match entry.supplied {
            Some(Supplied::File(path)) => Some(Cow::Borrowed(path)),
            Some(Supplied::Bound { .. } | Supplied::Kept(_)) => None,
            None => entry
                .storage
                .load
                .map(|path| self.data_path(entry, path))
                .transpose()
                .at("load")?
                .map(Cow::Owned),
        })
    }

    /// What a `load` or `save` means. Only in a list do braces hold an expression.
    fn data_path(&self, entry: &Entry<'a, '_>, written: &str) -> Outcome<PathBuf> {
        let path = if entry.member.is_some() { self.fill_in(written)?.into() } else { Cow::from(written) };
        let is_stream = split_key(Path::new(&*path)).0 == Path::new(Outputs::STDOUT);
        Ok(if is_stream { PathBuf::from(&*path) } else { self.unit.text.beside(&path) })
    }

    /// What is known so far of the entry's shape.
    fn wanted_shape(&mut self, entry: &Entry<'a, '_>) -> Outcome<Option<Vec<Option<usize>>>> {
        let mut wanted = Vec::new();
        for axis in entry.ordered_axes() {
            wanted.push(self.known_size(axis)?);
        }
        match (entry.axes, entry.format, entry.supplied) {
            (Some(_), ..) => {}
            (None, None, _) | (None, _, Some(Supplied::Bound { .. })) => return Ok(None),
            (None, Some(_), _) => wanted = vec![None; 2],
        }
        wanted.extend(entry.channels().map(Some));
        Ok(Some(wanted))
    }

    fn shape(&mut self, entry: &Entry<'a, '_>) -> Outcome<Vec<usize>> {
        let Some(axes) = entry.axes else {
            let missing = || format!("it needs a `{}`, or contents that have one", entry.axes_key());
            return Ok(entry.found.clone().ok_or_else(missing)?);
        };
        if axes.len() > limits::AXES {
            return over_limit(format!("it has more than the limit of {} axes", limits::AXES));
        }
        for (index, axis) in axes.iter().enumerate() {
            self.prepare(axis, 0)?;
            if let Some(name) = expr::lone_name(axis.text()).filter(|name| !self.names.contains_key(name)) {
                let hint = crate::types::did_you_mean(name, self.names.keys());
                let why = format!("`{name}` is not a param, and no loaded data gives it a value");
                return fail(format!("{why}; load this buffer or set `{name}`{hint}")).at(index);
            }
        }
        let mut shape = self.sizes(axes)?;
        if entry.format.is_some() {
            shape.reverse();
        }
        shape.extend(entry.channels());
        match &entry.found {
            Some(found) if *found != shape => fail(
                self.with_causes(entry, format!("the data has the shape {found:?}, but {shape:?} is needed")),
            ),
            _ => Ok(shape),
        }
    }

    fn declare_buffer(&mut self, entry: &mut Entry<'a, '_>) -> Outcome<BufferIndex> {
        let name = entry.buffer_name();
        let shape = self.shape(entry).at(entry.axes_key())?;
        let Some(ty) = entry.ty else { return fail("it needs a `type`, such as \"f32\"") };
        if byte_count(ty, &shape).is_none_or(|bytes| bytes as u64 > limits::BUFFER_BYTES) {
            let limit = limits::BUFFER_BYTES >> 30;
            return over_limit(format!("{ty}{shape:?} is too large: the limit is {limit} GiB"))
                .at(entry.axes_key());
        }
        let buffer = match (entry.format, &shape[..shape.len() - entry.channels().iter().len()]) {
            (None, _) => self.builder().buffer(&name, ty, &shape),
            (Some(format), &[height, width]) => self.builder().image(&name, format, [width, height].into()),
            (Some(format), &[depth, height, width]) => {
                self.builder().image(&name, format, ImageSize::from([width, height, depth]))
            }
            _ => return fail("an image's `size` is [width, height] or [width, height, depth]").at("size"),
        };
        if entry.member.is_none() {
            // Its own `tiles` and `data` may use its extent.
            self.names.insert(entry.name, Meaning::Buffer(buffer.id));
        }

        let contents = self.contents(entry, ty)?;
        let load = self.data_file(entry)?.map(Cow::into_owned);
        let save = entry.storage.save.map(|path| self.data_path(entry, path)).transpose().at("save")?;
        let mut builder = self.builder();
        if entry.storage.input {
            builder.mark_input(buffer);
        }
        if entry.storage.output {
            builder.mark_output(buffer);
        }
        if !matches!(contents, Contents::Zeros) {
            builder.initialize(buffer, contents, load);
        }
        if let Some(file) = save {
            builder.save_to(buffer, file);
        }
        if let Some(tiles) = entry.tiles {
            tiles.iter().try_for_each(|count| self.prepare(count, 0))?;
            let grid = self.sizes(tiles).at("tiles")?;
            self.builder().tile(buffer, &grid).at("tiles")?;
        }
        check_buffer_count(self.data().buffers.len())?;
        Ok(buffer.id)
    }

    /// How many tiles the entry has, as far as can be told before any is made.
    fn known_tiles(&mut self, entry: &Entry<'a, '_>) -> Outcome<usize> {
        let mut counts = entry.tiles.into_iter().flatten();
        let all: Outcome<_> = counts
            .try_fold(1usize, |all, count| Ok(all.saturating_mul(self.known_size(count)?.unwrap_or(1))));
        entry.place(all.at("tiles"))
    }

    fn known_size(&mut self, size: &'a Num) -> Outcome<Option<usize>> {
        self.is_known(size).then(|| self.prepare(size, 0).and_then(|()| self.size(size))).transpose()
    }

    fn contents(&mut self, entry: &mut Entry<'a, '_>, ty: ElementType) -> Outcome<Contents> {
        Ok(match (entry.loaded.take(), entry.storage) {
            (Some(loaded), _) => loaded,
            _ if entry.supplied.is_some() => Contents::Zeros,
            (_, Storage { data: Some(data), .. }) => Data::Held(self.encode_all(data, ty).at("data")?).into(),
            (_, Storage { fill: Some(fill), .. }) => {
                Contents::Fill(self.encode(fill, ty, &mut Vec::new()).at("fill")?)
            }
            _ => Contents::Zeros,
        })
    }

    fn encode_all(&mut self, data: &'a Values, ty: ElementType) -> Outcome<Vec<u8>> {
        let mut bytes = Vec::new();
        if matches!(data, Values::List(list) if list.is_empty()) {
            return Ok(bytes);
        }
        let slots = ty.slots();
        let mut count = 0;
        for_each_value(data, &mut |number| {
            let (offset, slot_type) = slots[count % slots.len()];
            bytes.resize(count / slots.len() * ty.size() + offset, 0);
            count += 1;
            self.encode(number, slot_type, &mut bytes).map(drop)
        })?;
        bytes.resize(count / slots.len() * ty.size(), 0);
        Ok(bytes)
    }

    /// Appends a number to `bytes`, and returns its value.
    fn encode(&mut self, number: &'a Num, ty: ElementType, bytes: &mut Vec<u8>) -> Outcome<Number> {
        self.prepare(number, 0)?;
        let value = self.constant(number)?;
        ty.encode(value, bytes).ok_or_else(|| Mistake::DoesNotFit { value: value.to_string(), ty })?;
        Ok(value)
    }
}

/// On a cluster, only the first rank has the standard input that the command was given.
fn unread_stdin(wanted: Wanted<'_>) -> Outcome<Loaded> {
    let shape = wanted.shape.and_then(|shape| shape.iter().copied().collect::<Option<Vec<_>>>());
    let Some((ty, shape)) = wanted.ty.zip(shape) else {
        return fail(
            "only the first rank can read standard input, so give this buffer its `type` and whole `shape`",
        );
    };
    Ok(Loaded { ty, shape, contents: Contents::Unread })
}

pub(super) fn check_buffer_count(count: usize) -> Outcome {
    if count > limits::NODES {
        return over_limit(format!(
            "the graph has more than the limit of {} buffers and tiles",
            limits::NODES
        ));
    }
    Ok(())
}

/// The shape of `data`, in which a complex number or a record is itself a list of numbers.
fn data_shape(data: &Values, ty: Option<ElementType>) -> Outcome<Vec<usize>> {
    let mut shape = nested_shape(data);
    check_nesting(data, &shape)?;
    let Some(ty) = ty.filter(|ty| !ty.is_number() && shape != [0]) else { return Ok(shape) };
    let numbers = ty.parts().iter().map(|part| part.count).sum();
    if shape.pop() != Some(numbers) || shape.is_empty() {
        return fail(format!("`data` must be a list in which each {ty} is a list of {numbers} numbers"));
    }
    Ok(shape)
}

/// The shape that the first item at each depth suggests. A lone value is a list of one.
fn nested_shape(data: &Values) -> Vec<usize> {
    let (mut shape, mut here) = (Vec::new(), Some(data));
    while let Some(Values::List(list)) = here {
        shape.push(list.len());
        here = list.first();
    }
    if shape.is_empty() { vec![1] } else { shape }
}

fn check_nesting(data: &Values, shape: &[usize]) -> Outcome {
    let Values::List(list) = data else { return Ok(()) };
    for (index, item) in list.iter().enumerate() {
        match (item, shape.get(1)) {
            (Values::One(_), None) => {}
            (Values::List(row), Some(&len)) if row.len() == len => {
                check_nesting(item, &shape[1..]).at(index)?
            }
            _ => return fail("the rows of `data` differ in length").at(index),
        }
    }
    Ok(())
}

fn for_each_value<'a>(data: &'a Values, visit: &mut impl FnMut(&'a Num) -> Outcome) -> Outcome {
    match data {
        Values::One(number) => visit(number),
        Values::List(list) => {
            list.iter().enumerate().try_for_each(|(index, item)| for_each_value(item, visit).at(index))
        }
    }
}
