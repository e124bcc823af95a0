//! Declares the nodes that have no others inside them, and the options that any node may have.

use std::sync::Arc;

use smallvec::SmallVec;

use super::lowering::Lowering;
use super::size::Size;
use crate::file::document::Origin;
use crate::file::error::{At, Outcome, Step, fail, unknown};
use crate::file::library::{ARGUMENTS_PER_NODE, own_weight};
use crate::file::settings::Registered;
use crate::file::syntax::{self, Names, Node, Num};
use crate::graph::{
    Argument, Builder, Callback, Mistake, Mode, NodeId, NodeOptions, Operand, Pin, Scalar, Term,
};
use crate::opencl::Foreign;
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
        } else if let Some(function) = &node.foreign {
            self.foreign(node, function, options.get_or_insert_default())?;
        } else if let Some(target) = &node.save {
            self.snapshot(node, target, options.get_or_insert_default())?;
        } else if let Some(path) = &node.graph {
            self.subgraph(node, path)?;
        } else if !self.transfer(node)? {
            self.control(node)?;
        }
        self.computed_ranges(node)?;
        if let Some(options) = options {
            let mut builder = self.builder();
            let declared = builder.options(id);
            // These came with its arguments.
            let NodeOptions { scalars, ranges, ranged_accesses, .. } = std::mem::take(declared);
            *declared = NodeOptions { scalars, ranges, ranged_accesses, ..*options };
        }
        Ok(())
    }

    pub(super) fn origin(&self, node: &Node) -> Origin {
        Origin { unit: self.file, node: Some(node.ordinal) }
    }

    /// Declares `node` by a call of the builder, and notes where in the file it is.
    pub(super) fn add<T>(&mut self, node: &Node, declare: impl FnOnce(&mut Builder<'_>) -> T) -> T {
        let id = NodeId(self.data().nodes.len() as u32);
        let declared = self.add_bracket(node, declare);
        if let Some(name) = &node.name {
            self.builder().rename(id, name);
        }
        declared
    }

    /// As [`add`](Self::add), for the `else` or the end of `node`, which has no name.
    pub(super) fn add_bracket<T>(&mut self, node: &Node, declare: impl FnOnce(&mut Builder<'_>) -> T) -> T {
        self.built.nodes.push(self.origin(node));
        declare(&mut self.builder())
    }

    fn launch(&mut self, node: &'a Node, kernel: &'a str) -> Outcome {
        let (program, kernel) = self.kernel(kernel).at("kernel")?;
        let sizes = |list: &Option<Box<[Num]>>, key| self.sizes(list.as_deref().unwrap_or_default()).at(key);
        let global = self.global_size(node.global.as_deref().unwrap_or_default()).at("global")?;
        let local = sizes(&node.local, "local")?;
        let offset = sizes(&node.offset, "offset")?;
        let operands = self.operands(node, Mode::Inferred)?;
        self.add(node, |builder| {
            let id = builder.kernel(builder.program_at(program), kernel);
            builder.change_launch(id, |launch| {
                launch.global = global.numbers;
                launch.computed = global.computed;
                launch.local = local;
                launch.offset = offset;
                launch.arguments.reserve_exact(operands.len());
                launch.casts = casts(node).collect();
            });
            for operand in operands {
                builder.kernel_argument(operand);
            }
        });
        Ok(())
    }

    /// The node's `args`. A buffer that comes with no mode gets `bare`.
    fn operands(&self, node: &Node, bare: Mode) -> Outcome<SmallVec<[Operand; 8]>> {
        let written = node.args.iter().flatten().enumerate();
        written.map(|(index, argument)| self.argument(argument, bare).at(index).at("args")).collect()
    }

    fn host(&mut self, node: &Node, name: &str, options: &mut NodeOptions) -> Outcome {
        let settings = self.shared.settings;
        let Registered { function, only_reads, uses } = match settings.hosts.get(name) {
            Some(registered) => registered.clone(),
            None if settings.allows_unregistered => {
                let why = format!("no host function is registered as `{name}`");
                Registered {
                    function: Arc::new(move |_| Err(why.clone().into())),
                    only_reads: false,
                    uses: None,
                }
            }
            None => return Err(unknown("registered host function", name, settings.hosts.keys())).at("host"),
        };
        let operands = self.function_operands(node, if only_reads { Mode::Read } else { Mode::Inferred })?;
        if only_reads && name == "assert_equal" && operands.len() != 2 {
            return fail("`assert_equal` takes 2 arguments").at("args");
        }
        options.function = Some(name.to_owned());
        options
            .uses
            .extend(uses.filter(|shared| !options.uses.iter().any(|own| own == shared)).map(str::to_owned));
        let arguments = |builder: &mut Builder<'_>| {
            declare_operands(builder, operands);
            function
        };
        self.add(node, |builder| builder.host("", arguments));
        Ok(())
    }

    fn foreign(&mut self, node: &Node, name: &str, options: &mut NodeOptions) -> Outcome {
        let settings = self.shared.settings;
        let function = match settings.foreign.get(name) {
            Some(function) => function.clone(),
            None if settings.allows_unregistered => {
                let why = format!("no library call is registered as `{name}`");
                Arc::new(move |_: Foreign<'_>| Err(why.clone().into()))
            }
            None => {
                return Err(unknown("registered library call", name, settings.foreign.keys())).at("foreign");
            }
        };
        let operands = self.function_operands(node, Mode::Inferred)?;
        options.function = Some(name.to_owned());
        self.add(node, |builder| {
            builder.foreign("", function, |builder| declare_operands(builder, operands))
        });
        Ok(())
    }

    /// The `args` of a host function or a library call.
    fn function_operands(&self, node: &Node, bare: Mode) -> Outcome<SmallVec<[Operand; 8]>> {
        let operands = self.operands(node, bare)?;
        let is_plain = |operand: &Operand| match operand {
            Operand::Buffer(_) => true,
            Operand::Value(Argument::Scalar(scalar)) => scalar.lanes.len() == 1,
            Operand::Value(_) => false,
        };
        if let Some(index) = operands.iter().position(|operand| !is_plain(operand)) {
            return fail("a function takes only buffers and numbers").at(index).at("args");
        }
        if let Some(index) = casts(node).next() {
            return fail("only a kernel's argument can be cast").at(index).at("args");
        }
        Ok(operands)
    }

    /// Returns whether `node` is a copy, fill, upload, download or swap.
    fn transfer(&mut self, node: &Node) -> Outcome<bool> {
        if let Some(copy) = &node.copy {
            self.copy(node, copy).at("copy")?;
        } else if let Some(fill) = &node.fill {
            self.fill(node, fill).at("fill")?;
        } else if let Some(target) = &node.upload {
            let buffer = self.handle(target).at("upload")?;
            self.add(node, |builder| builder.upload(buffer));
        } else if let Some(target) = &node.download {
            let buffer = self.handle(target).at("download")?;
            self.add(node, |builder| builder.download(buffer));
        } else if let Some(pair) = &node.swap {
            let first = self.handle(&pair.0[0]).at(0).at("swap")?;
            let second = self.handle(&pair.0[1]).at(1).at("swap")?;
            self.add(node, |builder| builder.swap(first, second));
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn copy(&mut self, node: &Node, copy: &syntax::Copy) -> Outcome {
        if self.computed_copy(node, copy)? {
            return Ok(());
        }
        let source = self.target(&copy.from).at("from")?;
        let from = self.part(source, Mode::Read, None, copy.range.as_deref())?;
        let at = copy.at.as_ref().map_or(Ok(0), |at| self.size(at)).at("at")?;
        let to = self.handle(&copy.to).at("to")?;
        self.add(node, |builder| builder.copy(from, to, at));
        Ok(())
    }

    fn fill(&mut self, node: &Node, fill: &syntax::Fill) -> Outcome {
        let buffer = self.buffer(&fill.buffer).at("buffer")?;
        let value = self.term(&fill.value).at("value")?;
        if let Term::Number(_) = value {
            let ty = self.data().buffer(buffer).ty;
            Scalar::single(Some(ty), value.clone()).encode(&[]).at("value")?;
        }
        let target = self.part(buffer, Mode::Overwrite, fill.tile.as_deref(), fill.range.as_deref())?;
        self.add(node, |builder| builder.fill(target, value));
        if let Some([start, end]) = self.computed_range(fill.range.as_deref())? {
            self.builder().compute_range(0, start, end);
        }
        Ok(())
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
        let settings = self.shared.settings;
        match settings.callbacks.get(name) {
            Some(callback) => Ok(callback.clone()),
            None if settings.allows_unregistered => {
                Ok(Callback { name: Some(name.to_owned()), function: Arc::new(|_| {}) })
            }
            None => Err(unknown("registered callback", name, settings.callbacks.keys())),
        }
    }
}

/// The positions of the arguments that have `cast = true`.
fn casts(node: &Node) -> impl Iterator<Item = usize> {
    let arguments = node.args.iter().flatten().enumerate();
    arguments.filter(|(_, argument)| argument.is_cast()).map(|(position, _)| position)
}

fn declare_operands(builder: &mut Builder<'_>, operands: SmallVec<[Operand; 8]>) {
    for operand in operands {
        match operand {
            Operand::Buffer(used) => builder.function_access(used),
            Operand::Value(Argument::Scalar(mut scalar)) => builder.host_scalar(scalar.lanes.remove(0)),
            Operand::Value(_) => unreachable!("`function_operands` refuses it"),
        }
    }
}
