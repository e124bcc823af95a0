//! The values of a graph file that nodes are made of: numbers, arguments and targets.
//!
//! One that has several forms reads by the kind of value that it meets, so that a mistake inside one form
//! is reported as itself and not as a failure of every form.

use std::borrow::Cow;
use std::fmt;
use std::hash::BuildHasher;
use std::marker::PhantomData;

use rustc_hash::{FxBuildHasher, FxHashSet};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::graph::{Mode, ReduceOp};
use crate::types::{ElementType, Number};

/// Short text is held inline, which saves most of a large file's allocations.
pub(crate) type Text = smol_str::SmolStr;

pub(crate) type List<T> = Box<[T]>;

/// Declares a table whose keys are all optional. What follows `;` is not part of the file.
macro_rules! table {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $key:ident: $type:ty),* $(,)?
        $(; $($(#[$why:meta])* $extra:ident: $extra_type:ty,)*)? }) => {
        $(#[$doc])*
        #[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, expecting = "a table")]
        pub(crate) struct $name {
            $(
                $(#[$about])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $key: Option<$type>,
            )*
            $($($(#[$why])* #[serde(skip)] pub $extra: $extra_type,)*)?
        }
    };
}

/// A number, or an expression over params, shape names and loop indices.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Number")]
pub(crate) enum Num {
    Int(i64),
    Float(f64),
    Text(Text),
}

impl From<Number> for Num {
    /// What neither TOML nor JSON has a literal for becomes an expression.
    fn from(number: Number) -> Self {
        match number {
            Number::Int(value) => {
                i64::try_from(value).map_or_else(|_| Self::Text(value.to_string().into()), Self::Int)
            }
            Number::Float(value) if value.is_finite() => Self::Float(value),
            Number::Float(value) => Self::Text(value.to_string().to_lowercase().into()),
        }
    }
}

impl Num {
    /// The expression; empty for a literal.
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }
}

/// A number, or a list of them, or of lists.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Values {
    One(Num),
    List(Box<[Values]>),
}

impl Values {
    /// Every number, row-major.
    pub fn flatten(&self) -> Vec<&Num> {
        match self {
            Self::One(one) => vec![one],
            Self::List(list) => list.iter().flat_map(Self::flatten).collect(),
        }
    }
}

/// A buffer's name, a scalar, a vector, or a table that says more.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Argument {
    Bare(Num),
    Vector(Box<[Num]>),
    Table(Box<ArgumentTable>),
    /// A table that has only an access's key. Most are such, and a whole table is twenty times larger.
    #[serde(skip)]
    Whole(Mode, Text),
}

impl Argument {
    pub fn is_cast(&self) -> bool {
        matches!(self, Self::Table(table) if table.cast == Some(true))
    }

    fn table(table: ArgumentTable) -> Self {
        let access = table.accesses().next();
        match access {
            Some((_, mode, name))
                if table.kinds() == 1
                    && !table.narrows()
                    && table.op.is_none()
                    && table.cast.is_none()
                    && !matches!(mode, Mode::Reduce(_) | Mode::Inferred) =>
            {
                Self::Whole(mode, name.into())
            }
            _ => Self::Table(Box::new(table)),
        }
    }
}

/// A buffer or image by name, or one tile of a buffer.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Target {
    Whole(Text),
    Tile(Box<TileOf>),
}

/// Which elements each work item touches: `"element"`, or `{ halo = rows }`.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Pattern {
    Word(#[schemars(extend("enum" = ["element"]))] Text),
    Halo(Halo),
}

/// Each work item reads at most this many rows from its own.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Halo {
    pub halo: Num,
}

/// A macro's value: a number or an expression, or `{ text = "float" }`.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Define {
    Number(Num),
    Text(Verbatim),
}

/// OpenCL C, which is passed on as it is.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Verbatim {
    pub text: Text,
}

/// A name, or a list of names.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Names {
    One(Text),
    List(Box<[Text]>),
}

impl Names {
    pub fn as_slice(&self) -> &[Text] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::List(list) => list,
        }
    }
}

/// Exactly two values. Unlike an array, it refuses a third in every format.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<T>")]
#[schemars(!try_from, inline, description = "")]
pub(crate) struct Pair<T>(pub [T; 2]);

impl<T> TryFrom<Vec<T>> for Pair<T> {
    type Error = String;

    fn try_from(list: Vec<T>) -> Result<Self, String> {
        list.try_into().map(Self).map_err(|list: Vec<T>| format!("expected two values, found {}", list.len()))
    }
}

/// One tile of a buffer.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TileOf {
    /// The buffer.
    pub buffer: Text,
    /// The tile's place in the grid.
    pub tile: List<Num>,
}

/// Declares [`ArgumentTable`] with a key for each type of scalar.
macro_rules! argument_table {
    ($($key:ident $type:ident $c:literal),*) => {
        table! {
            /// A use of a buffer, a scalar or vector of a stated type, local memory, a sampler, a struct or a null pointer.
            ArgumentTable {
                /// Reads this buffer.
                read: Text,
                /// May change any of this buffer; the rest stays as it was.
                write: Text,
                /// Reads and changes this buffer.
                read_write: Text,
                /// Replaces, unread, all that the access covers.
                overwrite: Text,
                /// Only accumulates into this buffer, by `op`.
                reduce: Text,
                /// Uses this buffer as its bare name would.
                buffer: Text,
                /// add, min or max.
                op: Text,
                /// Only these elements: [start, end], flat and half-open.
                range: Box<Pair<Num>>,
                /// Only this tile.
                tile: List<Num>,
                /// Which elements each work item touches.
                pattern: Box<Pattern>,
                /// Passes the buffer's bytes as they are, though the parameter points to another type.
                cast: bool,
                /// A null pointer.
                null: bool,
                /// This many bytes of local memory.
                local: Box<Num>,
                /// This sampler.
                sampler: Text,
                /// A struct passed by value, as its bytes.
                bytes: List<u8>,
                $(
                    #[doc = concat!("A `", $c, "`, or a vector of them.")]
                    #[serde(alias = $c)]
                    $key: Box<Values>,
                )*
            }
        }

        impl ArgumentTable {
            /// The scalars and vectors that it states a type for.
            pub fn typed(&self) -> impl Iterator<Item = (ElementType, &Values)> {
                [$((ElementType::$type, &self.$key)),*].into_iter().filter_map(|(ty, v)| Some((ty, v.as_deref()?)))
            }

            pub fn typed_mut(&mut self, ty: ElementType) -> &mut Option<Box<Values>> {
                match ty {
                    $(ElementType::$type => &mut self.$key,)*
                    _ => unreachable!("a scalar is a plain number"),
                }
            }
        }
    };
}

argument_table!(i8 I8 "char", u8 U8 "uchar", i16 I16 "short", u16 U16 "ushort", i32 I32 "int", u32 U32 "uint",
    i64 I64 "long", u64 U64 "ulong", f16 F16 "half", f32 F32 "float", f64 F64 "double");

/// The word for each way to reduce.
pub(crate) const REDUCTIONS: [(&str, ReduceOp); 3] =
    [("add", ReduceOp::Add), ("min", ReduceOp::Min), ("max", ReduceOp::Max)];

impl ArgumentTable {
    /// How many things it says that the argument is. Only one makes sense.
    pub fn kinds(&self) -> usize {
        let others =
            [self.local.is_some(), self.sampler.is_some(), self.bytes.is_some(), self.null == Some(true)];
        self.accesses().count() + self.typed().count() + others.into_iter().filter(|&given| given).count()
    }

    /// Whether it has a key that narrows an access.
    pub fn narrows(&self) -> bool {
        self.range.is_some() || self.tile.is_some() || self.pattern.is_some()
    }

    /// The buffers that it names, each with its key. A reduction's operation is still to be read.
    pub fn accesses(&self) -> impl Iterator<Item = (&'static str, Mode, &str)> {
        [
            ("read", Mode::Read, &self.read),
            ("write", Mode::Write, &self.write),
            ("read_write", Mode::ReadWrite, &self.read_write),
            ("overwrite", Mode::Overwrite, &self.overwrite),
            ("reduce", Mode::Reduce(ReduceOp::Add), &self.reduce),
            ("buffer", Mode::Inferred, &self.buffer),
        ]
        .into_iter()
        .filter_map(|(key, mode, name)| Some((key, mode, name.as_deref()?)))
    }
}

/// Implements `Deserialize` from a constructor for each kind of value that the type takes.
macro_rules! forms {
    ($type:ty, $expecting:literal $(, number: $number:expr)? $(, text: $text:expr)? $(, list: $list:expr)?
        $(, table: $table:expr)?) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Forms;
                impl<'de> Visitor<'de> for Forms {
                    type Value = $type;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str($expecting)
                    }
                    $(forms!(@numbers $number, visit_i64 i64, visit_u64 u64, visit_f64 f64);)?
                    $(fn visit_str<E: de::Error>(self, text: &str) -> Result<$type, E> {
                        Ok($text(text.into()))
                    })?
                    $(fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<$type, A::Error> {
                        Deserialize::deserialize(SeqAccessDeserializer::new(list)).map($list)
                    })?
                    $(fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<$type, A::Error> {
                        Deserialize::deserialize(MapAccessDeserializer::new(table)).map($table)
                    })?
                }
                deserializer.deserialize_any(Forms)
            }
        }
    };
    (@numbers $make:expr, $($method:ident $rust:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $rust) -> Result<Self::Value, E> {
            Ok($make(Num::from(Number::from(value))))
        }
    )*};
}

forms!(Num, "a number or an expression", number: std::convert::identity, text: Num::Text);
forms!(Values, "a number or a list", number: Values::One, text: |text| Values::One(Num::Text(text)),
    list: Values::List);
forms!(Argument, "a buffer's name, a number or a table", number: Argument::Bare,
    text: |text| Argument::Bare(Num::Text(text)), list: Argument::Vector, table: Argument::table);
forms!(Target, "a buffer's name", text: Target::Whole, table: Target::Tile);
forms!(Pattern, "\"element\" or { halo = rows }", text: Pattern::Word, table: Pattern::Halo);
forms!(Define, "a number, an expression or { text = \"..\" }", number: Define::Number,
    text: |text| Define::Number(Num::Text(text)), table: Define::Text);
forms!(Names, "a name or a list of names", text: Names::One, list: Names::List);

/// A table of named things, in the file's order. A name that comes twice is refused.
#[derive(Debug)]
pub(crate) struct Entries<T>(pub Vec<(Text, T)>);

impl<T> Entries<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> + Clone {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.iter().map(|(name, _)| name)
    }
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Serialize> Serialize for Entries<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Table<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Table<T> {
            type Value = Entries<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table of names")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Entries<T>, A::Error> {
                let (mut entries, mut hashes) = (Vec::new(), FxHashSet::default());
                while let Some(name) = table.next_key::<Text>()? {
                    let is_known = |(known, _): &(Text, T)| *known == name;
                    if !hashes.insert(FxBuildHasher.hash_one(&name)) && entries.iter().any(is_known) {
                        return Err(de::Error::custom(format!("`{name}` is declared twice")));
                    }
                    let value = table.next_value()?;
                    entries.push((name, value));
                }
                Ok(Entries(entries))
            }
        }
        deserializer.deserialize_map(Table(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for Entries<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Table_of_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        std::collections::BTreeMap::<String, T>::json_schema(generator)
    }
}
