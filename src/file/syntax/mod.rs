//! A graph file as it is written, the same for TOML and JSON.
//!
//! These types are read by the loader, written by `save`, and give the JSON Schema, whose
//! descriptions are their doc comments. What a combination of keys means is left to `lower`.

#[macro_use]
mod value;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(super) use value::{
    Argument, ArgumentTable, Define, Entries, Halo, List, Names, Num, Pair, Pattern, REDUCTIONS, Target,
    Text, TileOf, Values, Verbatim,
};

use crate::graph::NodeKind;

/// A clflow graph. Its result is what running the nodes one at a time, in order, would give.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(title = "clflow graph")]
pub(crate) struct File {
    /// Where editors find this schema. Ignored.
    #[serde(rename = "$schema", skip_serializing_if = "Option::is_none")]
    pub schema: Option<Text>,
    /// The version of the format: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Num>,
    /// Named numbers, which `--set` overrides.
    #[serde(skip_serializing_if = "Entries::is_empty")]
    pub params: Entries<Num>,
    /// OpenCL C programs.
    #[serde(skip_serializing_if = "Entries::is_empty")]
    pub programs: Entries<Program>,
    /// Typed arrays.
    #[serde(skip_serializing_if = "Entries::is_empty")]
    pub buffers: Entries<Buffer>,
    /// OpenCL images.
    #[serde(skip_serializing_if = "Entries::is_empty")]
    pub images: Entries<Image>,
    /// Ways of reading an image.
    #[serde(skip_serializing_if = "Entries::is_empty")]
    pub samplers: Entries<Sampler>,
    /// The work, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
}

table! {
    /// An OpenCL C program: give `path` or `source`.
    Program {
        /// Its file, or several that are read in order as one. `#include` finds files beside each.
        path: Names,
        /// Its text.
        source: Text,
        /// Compiler options, such as `-D RADIUS=2`.
        options: Text,
        /// Macros, whose values may follow params and shape names.
        defines: Entries<Define>,
    }
}

/// Declares a table with the keys that buffers and images share.
macro_rules! stored {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        table! {
            $(#[$doc])*
            $name {
                $($own)*
                /// Declares this many, called `name[0]`, `name[1]` and so on.
                count: Num,
                /// With `count`, names the position of each, for its shape and for braces in its paths.
                index: Text,
                /// A .npy, .npz:key, .png, .jpg, .tif or .bin file that it starts as, or `-` for standard input.
                load: Text,
                /// The values that it starts as.
                data: Values,
                /// The value that every element starts as.
                fill: Num,
                /// The caller must give its contents.
                input: bool,
                /// It can be read after a run.
                output: bool,
                /// A .npy, .npz:key, .png, .jpg, .tif or .bin file to write it to after the last run.
                save: Text,
            }
        }

        impl $name {
            pub fn storage(&self) -> Storage<'_> {
                Storage {
                    count: self.count.as_ref(),
                    index: self.index.as_deref(),
                    load: self.load.as_deref(),
                    data: self.data.as_ref(),
                    fill: self.fill.as_ref(),
                    input: self.input == Some(true),
                    output: self.output == Some(true),
                    save: self.save.as_deref(),
                }
            }
        }
    };
}

/// Where the contents of a buffer or image come from and go.
#[derive(Clone, Copy)]
pub(super) struct Storage<'a> {
    pub count: Option<&'a Num>,
    pub index: Option<&'a str>,
    pub load: Option<&'a str>,
    pub data: Option<&'a Values>,
    pub fill: Option<&'a Num>,
    pub input: bool,
    pub output: bool,
    pub save: Option<&'a str>,
}

stored! {
    /// A typed array. It starts as zeros unless it is given contents.
    Buffer {
        /// i8, u8, i16, u16, i32, u32, i64, u64, f16, f32 or f64, or the OpenCL C name; c64 or c128; or a
        /// record, such as `{ pos: float3, id: u32 }`.
        r#type: Text,
        /// Its extents, row-major. A name that is not a param is bound from its contents.
        shape: List<Num>,
        /// How many separately placed tiles it has along each axis.
        tiles: List<Num>,
        /// How many of its rows are downloaded, saved and returned, such as `value(count)`.
        used: Num,
    }
}

stored! {
    /// A 2-D or 3-D OpenCL image.
    Image {
        /// Its channels and their type, such as `rgba/unorm8` or `r/f32`.
        format: Text,
        /// [width, height] or [width, height, depth].
        size: List<Num>,
    }
}

table! {
    /// How a kernel reads an image.
    Sampler {
        /// Whether coordinates run from 0 to 1.
        normalized: bool,
        /// none, clamp, clamp_to_edge (the default), repeat or mirrored_repeat.
        addressing: Text,
        /// nearest (the default) or linear.
        filter: Text,
    }
}

table! {
    /// One piece of work. It has exactly one of kernel, host, foreign, copy, fill, upload, download, swap,
    /// save, repeat, while, if, graph and group.
    Node {
        /// Its name, unique in the file.
        name: Text,
        /// Launches this kernel; `program.kernel` where two programs define it.
        kernel: Text,
        /// Calls the host function registered under this name.
        host: Text,
        /// Gives a device's queue to the library call registered under this name.
        foreign: Text,
        /// Work items along one to three axes, the fastest-varying first.
        global: List<Num>,
        /// The size of a work-group.
        local: List<Num>,
        /// The global id of the first work item.
        offset: List<Num>,
        /// The arguments of the kernel, host function or library call.
        args: List<Argument>,
        /// Copies elements from one buffer to another.
        copy: Box<Copy>,
        /// Sets elements to one value.
        fill: Box<Fill>,
        /// Brings a buffer to a device. Never required.
        upload: Box<Target>,
        /// Brings a buffer to the host. Never required.
        download: Box<Target>,
        /// Exchanges the contents of two buffers without copying.
        swap: Box<Pair<Target>>,
        /// Writes a buffer to the data file at `path`.
        save: Box<Target>,
        /// The file to `save` to, whose folder is made if need be. Braces hold an expression, as in `u-{i:04}.npy`.
        path: Text,
        /// Runs `body` this many times.
        repeat: Box<Num>,
        /// Writes out every round of a `repeat`, even where its index does not require that.
        unroll: bool,
        /// Runs `body` while this expression, or this buffer's first element, is not 0.
        r#while: Box<Target>,
        /// More rounds of a `while` than this are an error. The default is 1,000,000.
        max: Box<Num>,
        /// Names the loop's counter.
        index: Text,
        /// The value of `index` in the first round. The default is 0.
        from: Box<Num>,
        /// What each round adds to `index`. The default is 1.
        step: Box<Num>,
        /// Runs `body` if this expression, or this buffer's first element, is not 0, and `else` if it is.
        r#if: Box<Target>,
        /// Runs another graph file as one node.
        graph: Text,
        /// Which of our buffers stands for each of the other graph's.
        bind: Box<Entries<Target>>,
        /// Values for the other graph's params.
        set: Box<Entries<Num>>,
        /// An index among the selected devices, "gpu" or "cpu".
        device: Box<Num>,
        /// Earlier nodes that it must follow.
        after: Box<Names>,
        /// Things other than buffers that it uses. Nodes that share one run in order.
        uses: Box<Names>,
        /// Of the nodes that are ready, those of higher priority go first.
        priority: Box<Num>,
        /// A hint at how long it takes, in microseconds.
        cost_us: Box<Num>,
        /// The registered callbacks to call when it ends.
        on_complete: Box<Names>,
        /// The nodes of a loop, or of a branch that is taken.
        body: List<Node>,
        /// The nodes to run when the condition of an `if` does not hold.
        r#else: List<Node>,
        /// Runs these nodes as one.
        group: List<Node>;
        /// Its place among all the nodes of its file, each counted before those inside it.
        ordinal: u32,
        /// The graph file that it includes, by its index in the library.
        included: u32,
    }
}

impl Node {
    /// The keys that hold nodes, in the order that ordinals count them.
    pub const BODIES: [&str; 3] = ["body", "else", "group"];

    pub fn children(&self) -> impl Iterator<Item = &Node> {
        [&self.body, &self.r#else, &self.group].into_iter().flatten().flatten()
    }

    /// What it does, if its keys agree on that.
    pub fn kind(&self) -> Result<NodeKind, (String, Option<&'static str>)> {
        use NodeKind::*;
        let kinds = [
            (self.kernel.is_some(), "kernel", Kernel),
            (self.host.is_some(), "host", Host),
            (self.foreign.is_some(), "foreign", Foreign),
            (self.copy.is_some(), "copy", Copy),
            (self.fill.is_some(), "fill", Fill),
            (self.upload.is_some(), "upload", Upload),
            (self.download.is_some(), "download", Download),
            (self.swap.is_some(), "swap", Swap),
            (self.save.is_some(), "save", Host),
            (self.repeat.is_some(), "repeat", Repeat),
            (self.r#while.is_some(), "while", While),
            (self.r#if.is_some(), "if", If),
            (self.graph.is_some(), "graph", Subgraph),
            (self.group.is_some(), "group", Subgraph),
        ];
        let mut given = kinds.iter().filter(|(given, ..)| *given);
        let Some(&(_, word, kind)) = given.next() else {
            return Err((
                format!("a node needs one of: {}", kinds.map(|(_, word, _)| word).join(", ")),
                None,
            ));
        };
        if let Some(&(_, second, _)) = given.next() {
            return Err((
                format!("a node cannot be both `{word}` and `{second}`; make two nodes"),
                Some(second),
            ));
        }
        let keys: [(bool, &str, &[&str]); 14] = [
            (self.global.is_some(), "global", &["kernel"]),
            (self.local.is_some(), "local", &["kernel"]),
            (self.offset.is_some(), "offset", &["kernel"]),
            (self.args.is_some(), "args", &["kernel", "host", "foreign"]),
            (self.path.is_some(), "path", &["save"]),
            (self.unroll.is_some(), "unroll", &["repeat"]),
            (self.max.is_some(), "max", &["while"]),
            (self.index.is_some(), "index", &["repeat", "while"]),
            (self.from.is_some(), "from", &["repeat", "while"]),
            (self.step.is_some(), "step", &["repeat", "while"]),
            (self.body.is_some(), "body", &["repeat", "while", "if"]),
            (self.r#else.is_some(), "else", &["if"]),
            (self.bind.is_some(), "bind", &["graph"]),
            (self.set.is_some(), "set", &["graph"]),
        ];
        if let Some((_, key, owners)) =
            keys.iter().find(|(given, _, owners)| *given && !owners.contains(&word))
        {
            return Err((
                format!("`{key}` goes with `{}`, not with `{word}`", owners.join("` or `")),
                Some(key),
            ));
        }
        if matches!(kind, Repeat | While | If) && self.body.is_none() && self.r#else.is_none() {
            return Err((format!("`{word}` needs a `body` of nodes"), Some(word)));
        }
        for (given, key) in [(&self.from, "from"), (&self.step, "step")] {
            if given.is_some() && self.index.is_none() {
                return Err((format!("`{key}` needs an `index` that it applies to"), Some(key)));
            }
        }
        if self.save.is_some() && self.path.is_none() {
            return Err(("`save` needs the `path` of a data file".into(), Some(word)));
        }
        Ok(kind)
    }
}

/// A copy between buffers of one type.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `from` and `to`")]
pub(crate) struct Copy {
    /// The source.
    pub from: Target,
    /// The destination.
    pub to: Target,
    /// Only these elements of the source: [start, end].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<Box<Pair<Num>>>,
    /// The element of the destination to start at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Num>,
}

/// Sets elements to one value.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `buffer` and `value`")]
pub(crate) struct Fill {
    /// The buffer.
    pub buffer: Text,
    /// The value.
    pub value: Num,
    /// Only these elements: [start, end].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<Box<Pair<Num>>>,
    /// Only this tile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tile: Option<List<Num>>,
}
