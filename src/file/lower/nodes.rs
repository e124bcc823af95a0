//! Declares the nodes that have no others inside them, and the options that any node may have.

use std::sync::Arc;

use super::Lowering;
use super::arguments::Operand;
use super::size::Size;
use crate::file::document::Origin;
use crate::file::error::{At, Outcome, Step, fail, unknown};
use crate::file::library::{ARGUMENTS_PER_NODE, own_weight};
use crate::file::loader::Registered;
use crate::file::syntax::{Names, Node, Num};
use crate::graph::{
    Access, Argument, Callback, Launch, Mistake, Mode, NodeId, NodeOptions, Op, Pin, Scalar, Term,
};
use crate::types::{Element, ElementType};

impl<'a> Lowering<'a> {
    pub(super) fn nodes(&mut self, nodes: &'a [Node]) -> Outcome {
        nodes.iter().try_for_each(|node| self.node(node).at(Step::Node(node.ordinal)))
    }

    fn node(&mut self, node: &'a Node) -> Outcome {
        self.spend(Size::nodes(own_weight(node)) + Size::detail_of(node))?;
        let id = NodeId(self.data().nodes.len() as u32);
        let mut options = self.options(node)?;
        if node.name.is_some() {
            self.copies.entry(node.ordinal).or_default().push(id);
        }
        let followed = options.as_ref().map_or(0, |options| options.after.len());
        self.spend(Size::nodes(followed / ARGUMENTS_PER_NODE))?;
        if let Some(kernel) = &node.kernel {
            self.launch(node, kernel)?;
        } else if let Some(function) = &node.host {
            self.host(node, function, options.get_or_insert_default())?;
        } else if let Some(path) = &node.graph {
            self.subgraph(node, path)?;
        } else if !self.transfer(node)? {
            self.control(node)?;
        }
        self.edit().node_mut(id).options = options;
        Ok(())
    }

    pub(super) fn origin(&self, node: &Node) -> Origin {
        Origin { unit: self.file, node: Some(node.ordinal) }
    }

    /// Appends an entry for `node` to the graph's list.
    pub(super) fn add(&mut self, node: &Node, op: Op, accesses: &[Access]) {
        self.built.nodes.push(self.origin(node));
        let name = node.name.as_deref().filter(|_| !matches!(op, Op::Else | Op::End));
        let data = self.edit();
        data.add_node(name.unwrap_or_default(), op);
        accesses.iter().for_each(|&access| data.add_access(access));
    }

    fn launch(&mut self, node: &'a Node, kernel: &'a str) -> Outcome {
        let (program, kernel) = self.kernel(kernel).at("kernel")?;
        let sizes = |list: &Option<Box<[Num]>>, key| self.sizes(list.as_deref().unwrap_or_default()).at(key);
        let written = node.args.as_deref().unwrap_or_default();
        let mut launch = Launch {
            program,
            kernel: kernel.to_owned(),
            global: sizes(&node.global, "global")?,
            local: sizes(&node.local, "local")?,
            offset: sizes(&node.offset, "offset")?,
            arguments: Vec::with_capacity(written.len()),
            ..Launch::default()
        };
        let mut accesses = smallvec::SmallVec::<[Access; 8]>::new();
        for (index, argument) in written.iter().enumerate() {
            launch.arguments.push(match self.argument(argument, Mode::Inferred).at(index).at("args")? {
                Operand::Value(value) => value,
                Operand::Access(access) => {
                    accesses.push(access);
                    Argument::Buffer(accesses.len() as u32 - 1)
                }
            });
        }
        self.add(node, Op::Kernel(Box::new(launch)), &accesses);
        Ok(())
    }

    fn host(&mut self, node: &Node, name: &str, options: &mut NodeOptions) -> Outcome {
        let loader = self.shared.loader;
        let Registered { function, only_reads, uses } = match loader.hosts.get(name) {
            Some(registered) => registered.clone(),
            None if loader.lenient => {
                let why = format!("no host function is registered as `{name}`");
                Registered {
                    function: Arc::new(move |_| Err(why.clone().into())),
                    only_reads: false,
                    uses: None,
                }
            }
            None => return Err(unknown("registered host function", name, loader.hosts.keys())).at("host"),
        };
        let (bare, mut accesses) = (if only_reads { Mode::Read } else { Mode::Inferred }, Vec::new());
        for (index, argument) in node.args.iter().flatten().enumerate() {
            match self.argument(argument, bare).at(index).at("args")? {
                Operand::Access(access) => accesses.push(access),
                Operand::Value(Argument::Scalar(Scalar { mut lanes, .. })) if lanes.len() == 1 => {
                    options.scalars.push((index, lanes.remove(0)));
                }
                Operand::Value(_) => {
                    return fail("a host function takes only buffers and numbers").at(index).at("args");
                }
            }
        }
        if only_reads && name == "assert_equal" && accesses.len() + options.scalars.len() != 2 {
            return fail("`assert_equal` takes 2 arguments").at("args");
        }
        options.function = Some(name.to_owned());
        options
            .uses
            .extend(uses.filter(|shared| !options.uses.iter().any(|own| own == shared)).map(str::to_owned));
        self.add(node, Op::Host(function), &accesses);
        Ok(())
    }

    /// Returns whether `node` is a copy, fill, upload, download or swap.
    fn transfer(&mut self, node: &Node) -> Outcome<bool> {
        let whole = |target, mode| self.target(target).map(|buffer| self.whole(buffer, mode));
        if let Some(copy) = &node.copy {
            let ends = || -> Outcome<_> {
                let from =
                    self.part(self.target(&copy.from).at("from")?, Mode::Read, None, copy.range.as_deref())?;
                let at = copy.at.as_ref().map_or(Ok(0), |at| self.size(at)).at("at")?;
                let end = at.saturating_add(from.range().len()).min(Access::TO_THE_END - 1);
                Ok([from, Access::new(self.target(&copy.to).at("to")?, Mode::Overwrite, at..end)])
            };
            let ends = ends().at("copy")?;
            self.add(node, Op::Copy, &ends);
        } else if let Some(fill) = &node.fill {
            let parts = || -> Outcome<_> {
                let buffer = self.buffer(&fill.buffer).at("buffer")?;
                let value = self.term(&fill.value).at("value")?;
                if let Term::Number(_) = value {
                    Scalar::single(Some(self.data().buffer(buffer).ty), value.clone())
                        .encode(&[])
                        .at("value")?;
                }
                Ok((value, self.part(buffer, Mode::Overwrite, fill.tile.as_deref(), fill.range.as_deref())?))
            };
            let (value, access) = parts().at("fill")?;
            self.add(node, Op::Fill(Box::new(value)), &[access]);
        } else if let Some(target) = &node.upload {
            let access = whole(target, Mode::Read).at("upload")?;
            self.add(node, Op::Upload, &[access]);
        } else if let Some(target) = &node.download {
            let access = whole(target, Mode::Read).at("download")?;
            self.add(node, Op::Download, &[access]);
        } else if let Some(pair) = &node.swap {
            let side = |index: usize| whole(&pair.0[index], Mode::ReadWrite).at(index).at("swap");
            let sides = [side(0)?, side(1)?];
            self.add(node, Op::Swap, &sides);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn options(&self, node: &Node) -> Outcome<Option<Box<NodeOptions>>> {
        let names =
            |names: &'_ Option<Box<Names>>| names.as_deref().map_or(0, |names| names.as_slice().len());
        let Node { device, after, uses, priority, cost_us, on_complete, .. } = node;
        if [device, priority, cost_us].iter().all(|number| number.is_none())
            && names(after) + names(uses) + names(on_complete) == 0
        {
            return Ok(None);
        }
        let mut options = NodeOptions {
            pin: device.as_deref().map(|device| self.pin(device)).transpose().at("device")?,
            uses: uses.iter().flat_map(|uses| uses.as_slice()).map(|name| name.to_string()).collect(),
            cost_us: cost_us
                .as_deref()
                .map(|cost| self.constant(cost))
                .transpose()
                .at("cost_us")?
                .map(|cost| cost.to_f64()),
            ..NodeOptions::default()
        };
        if let Some(priority) = priority {
            let value = self.constant(priority).at("priority")?;
            let unfit = || Mistake::DoesNotFit { value: value.to_string(), ty: ElementType::I32 };
            options.priority = i32::from_number(value).ok_or_else(unfit).at("priority")?;
        }
        for (index, name) in after.iter().flat_map(|after| after.as_slice()).enumerate() {
            options.after.extend(self.earlier(node, name).at(index).at("after")?);
            // A long list of names, each of many rounds, is too much even for one node.
            Size::nodes(options.after.len() / ARGUMENTS_PER_NODE).check().at("after")?;
        }
        for (index, name) in on_complete.iter().flat_map(|names| names.as_slice()).enumerate() {
            options.callbacks.push(self.callback(name).at(index).at("on_complete")?);
        }
        Ok(Some(Box::new(options)))
    }

    fn pin(&self, device: &Num) -> Outcome<Pin> {
        let text = device.text();
        match text.parse() {
            Ok(pin) if !self.names.contains_key(text) => Ok(pin),
            Err(why) if crate::file::expr::is_plain_name(text) && !self.names.contains_key(text) => {
                let hint = crate::types::did_you_mean(text, ["gpu", "cpu"].iter().chain(self.names.keys()));
                fail(format!("{why}{hint}"))
            }
            _ => self.size(device).map(Pin::Index),
        }
    }

    /// The copies of the node called `name` that `node` follows: those of the same round, in a loop
    /// that holds both, and otherwise all.
    fn earlier(&self, node: &Node, name: &str) -> Outcome<&[NodeId]> {
        let named = &self.unit.named;
        let ordinal = *named.get(name).ok_or_else(|| unknown("node", name, named.keys()))?;
        if ordinal >= node.ordinal {
            return Err(Mistake::AfterLater(name.to_owned()).into());
        }
        let round =
            self.rounds.iter().rfind(|(repeat, _)| *repeat < ordinal).map_or(NodeId(0), |&(_, first)| first);
        let copies = self.copies.get(&ordinal).map_or(&[][..], Vec::as_slice);
        Ok(&copies[copies.partition_point(|&copy| copy < round)..])
    }

    fn callback(&self, name: &str) -> Outcome<Callback> {
        let loader = self.shared.loader;
        match loader.callbacks.get(name) {
            Some(callback) => Ok(callback.clone()),
            None if loader.lenient => {
                Ok(Callback { name: Some(name.to_owned()), function: Arc::new(|_| {}) })
            }
            None => Err(unknown("registered callback", name, loader.callbacks.keys())),
        }
    }
}
