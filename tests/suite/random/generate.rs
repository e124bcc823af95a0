//! Declares a random graph, and with each node what it does to the model.

mod elements;

use clflow::graph::{NodeBuilder, NodeId, Program};
use clflow::opencl::Foreign;
use clflow::{Buffer, Graph, Local, Param, ReduceOp};
use fastrand::Rng;

use super::model::{Body, Effect, Model, Operand};
use super::values::{Counted, Twin, Values};
use crate::support::Log;

/// Every launch uses this work-group size, because some drivers compile again for each.
const GROUP: usize = 8;

/// The kind of a host node that writes nothing. Only a [`Bias`] asks for it.
pub const ONLOOKER: u8 = 100;

/// A random graph, with the model in its starting state.
pub struct Case {
    pub graph: Graph,
    pub model: Model,
    pub body: Body,
    pub param: Param<u32>,
    pub wholes: Vec<Operand>,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// An output that is not among `outputs`.
    pub counted: Option<Counted>,
    pub log: Log,
}

struct Generator {
    rng: Rng,
    devices: usize,
    program: Program,
    param: Param<u32>,
    wholes: Vec<Operand>,
    tiles: Vec<Operand>,
    tiled: Vec<bool>,
    /// Each node draws its kind from these, so that some graphs are mostly of one kind.
    kinds: Vec<u8>,
    /// How often, in 100, a node gets each of the options.
    fuss: u8,
    stateless: bool,
    values: Values,
    earlier: Vec<NodeId>,
    last_written: Option<Operand>,
    log: Log,
}

/// Steers graphs towards what one pass of the optimiser works on.
#[derive(Clone, Copy, Default)]
pub struct Bias {
    /// The kinds of node to draw from, as `Generator::body` numbers them. Empty for any.
    pub kinds: &'static [u8],
    /// Whether buffers are too large for their kernels to be batched.
    pub wide: bool,
    /// Whether each run starts by replacing every buffer, and no node `uses` anything, so that an update has
    /// little to redo.
    pub stateless: bool,
}

pub fn generate(seed: u64, devices: usize) -> Case {
    generate_with(seed, devices, Bias::default())
}

pub fn generate_with(seed: u64, devices: usize, bias: Bias) -> Case {
    let (mut rng, mut graph, mut model) = (Rng::with_seed(seed), Graph::new(), Model::default());
    // SAFETY: the generator keeps each kernel to the accesses that it declares.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let param = graph.param("param", 0);
    let (mut wholes, mut tiles, mut tiled, mut inputs, mut outputs) =
        (vec![], vec![], vec![], vec![], vec![]);
    let shapes = [[rng.usize(1..3), rng.usize(1..5)], [rng.usize(3..20), rng.usize(2..14)]];
    let shapes =
        shapes.map(|[height, width]| if bias.wide { [height + 20, width + 13] } else { [height, width] });
    let (tiling, skew) = (rng.u8(..3) == 0, rng.u8(..6));
    for buffer in 0..rng.usize(3..10) {
        let [height, width] = shapes[usize::from(rng.u8(..5) < skew)];
        let handle = graph.buffer::<u32>(&format!("b{buffer}"), [height, width]);
        let whole = Operand { handle, buffer, elements: (0..height * width).collect(), width };
        let mut contents = vec![0; whole.len()];
        match rng.u8(..4) {
            0 => inputs.push(Operand { handle: graph.mark_input(handle), ..whole.clone() }),
            1 => {
                contents.fill_with(|| rng.u32(..));
                graph.initialize(handle, &contents);
            }
            _ => {}
        }
        if buffer == 0 || rng.bool() {
            outputs.push(Operand { handle: graph.mark_output(handle), ..whole.clone() });
        }
        tiled.push(tiling && height > 2 && rng.bool());
        if tiled[buffer] {
            let columns = rng.usize(1..3);
            let grid = graph.tile(handle, [2, columns]);
            for (row, column) in (0..2).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                let span = |axis, index| {
                    index * grid.extent(axis, 0)..index * grid.extent(axis, 0) + grid.extent(axis, index)
                };
                let elements =
                    span(0, row).flat_map(|y| span(1, column).map(move |x| y * width + x)).collect();
                tiles.push(Operand {
                    handle: grid.at([row, column]),
                    buffer,
                    elements,
                    width: grid.extent(1, column),
                });
            }
        }
        model.buffers.push(contents);
        wholes.push(whole);
    }
    let mut start = Body::default();
    if bias.stateless {
        let sources = wholes.iter().map(|whole| replace(&mut graph, &mut model, whole, &mut start));
        inputs = inputs.into_iter().chain(sources).collect();
    }
    let kinds =
        if rng.bool() { (0..16).collect() } else { (0..4).map(|_| rng.u8(..16)).chain([1, 1, 2]).collect() };
    let kinds = if bias.kinds.is_empty() { kinds } else { bias.kinds.to_vec() };
    let (fuss, nodes, log) = ([0, 3, 20][rng.usize(..3)], rng.usize(1..30), Log::default());
    // Values keep most passes from working, so the graphs that are made for one have none.
    let share = if bias.kinds.is_empty() { [0, 10, 0, 40][seed as usize % 4] } else { 0 };
    let operands = [&wholes[..], &tiles].concat();
    let values = Values { rng: Rng::with_seed(seed), share, param, operands, counters: vec![] };
    let mut generator = Generator {
        rng,
        devices,
        program,
        param,
        wholes,
        tiles,
        tiled,
        kinds,
        fuss,
        stateless: bias.stateless,
        values,
        earlier: vec![],
        last_written: None,
        log: log.clone(),
    };
    let mut body = generator.body(&mut graph, nodes, 0);
    body.effects.splice(..0, start.effects);
    let is_hidden =
        |whole: &&Operand| share > 0 && outputs.iter().all(|output| output.buffer != whole.buffer);
    let counted = generator.wholes.iter().find(is_hidden).cloned().map(|output| {
        let rows = generator.values.element().modulo(output.len() / output.width + 1);
        graph.mark_output(output.handle);
        graph.set_used(output.handle, rows.expr.clone());
        Counted { output, rows }
    });
    Case { graph, model, body, param, wholes: generator.wholes, inputs, outputs, counted, log }
}

/// Overwrites a buffer with a new input, and returns that.
fn replace(graph: &mut Graph, model: &mut Model, whole: &Operand, body: &mut Body) -> Operand {
    let handle = graph.input("", [whole.len() / whole.width, whole.width]);
    let input = Operand { handle, buffer: model.buffers.len(), ..whole.clone() };
    model.buffers.push(vec![0; whole.len()]);
    graph.copy(handle, whole.handle);
    let (from, to) = (input.clone(), whole.clone());
    body.effects.push(Box::new(move |model| {
        let contents = model.get(&from);
        model.update(&to, 0..to.len(), |at, _| contents[at]);
    }));
    input
}

impl Generator {
    fn body(&mut self, graph: &mut Graph, nodes: usize, depth: usize) -> Body {
        let mut body = Body::default();
        for _ in 0..nodes {
            match self.kinds[self.rng.usize(..self.kinds.len())] {
                6 if self.rng.bool() => self.unusual(graph, &mut body),
                0 | 6 => self.ranged(graph, &mut body),
                kind @ 1..=5 => self.patterned(graph, &mut body, kind),
                7 => (0..self.rng.u8(1..5))
                    .fold(None, |run, _| Some(self.reduce(graph, &mut body, run)))
                    .map_or((), drop),
                8 | 9 => self.host(graph, &mut body),
                kind @ 10..=13 => self.transfer(graph, &mut body, kind),
                ONLOOKER => self.onlooker(graph, &mut body),
                _ if depth < 2 => self.control(graph, &mut body, depth),
                _ => {}
            }
        }
        body
    }

    fn operand(&mut self) -> Operand {
        let pool = if !self.tiles.is_empty() && self.rng.bool() { &self.tiles } else { &self.wholes };
        pool[self.rng.usize(..pool.len())].clone()
    }

    /// Often what the last node wrote, so that chains form.
    fn source(&mut self) -> Operand {
        self.last_written.clone().filter(|_| self.rng.bool()).unwrap_or_else(|| self.operand())
    }

    /// An operand in another buffer, or one of the same shape that is the same or in another buffer.
    fn beside(&mut self, other: &Operand, same_shape: bool) -> Operand {
        let fits = |each: &Operand| {
            each.buffer != other.buffer
                && (!same_shape || (each.len(), each.width) == (other.len(), other.width))
        };
        let found = (0..200).map(|_| self.operand()).find(fits);
        found.unwrap_or_else(|| other.clone())
    }

    /// A constant, the param, a loop's index or a buffer's value.
    fn scalar(&mut self) -> Twin {
        let (constant, depth) = (self.rng.u32(..1000), self.values.counters.len());
        match self.rng.u8(..4) {
            3 if self.values.is_wanted() => self.values.element().modulo(1000),
            _ if self.values.is_wanted() => self.values.element(),
            0 => Twin::new(self.param + constant, move |model| model.param + constant),
            1 if depth > 0 => Twin::new(self.values.counters[depth - 1].clone() * 2, move |model| {
                model.counters[depth - 1] * 2
            }),
            _ => Twin::constant(constant as usize),
        }
    }

    /// How many of `n` elements a node moves between two operands: all, or as many as a buffer says.
    fn length(&mut self, n: usize, from: &Operand, to: &Operand) -> Twin {
        self.values.up_to(n).filter(|_| from.buffer != to.buffer).unwrap_or(Twin::constant(n))
    }

    /// Gives the node random options, and adds its effect to the body.
    fn finish<K>(&mut self, mut node: NodeBuilder<'_, K>, pinnable: bool, body: &mut Body, effect: Effect) {
        let name = format!("n{}", self.earlier.len());
        node = node.name(&name);
        body.effects.push(effect);
        if pinnable && self.rng.u8(..100) < 3 * self.fuss {
            node = node.device(self.rng.usize(..self.devices));
        }
        if self.rng.u8(..100) < self.fuss {
            node = node.on_complete(self.log.callback());
            body.watched.push(name.clone());
            body.effects.push(Box::new(move |model| model.log.push(format!("{name}: done"))));
        }
        if self.rng.u8(..100) < self.fuss && !self.stateless {
            node = node.uses("log").priority(self.rng.i32(-1..2));
        }
        if pinnable && !self.earlier.is_empty() && self.rng.u8(..100) < self.fuss {
            node = node.after(self.earlier[self.rng.usize(..self.earlier.len())]);
        }
        self.earlier.push(node.id());
    }

    /// Where `n` elements start in each operand, without overlapping if they are one.
    fn ranges(&mut self, from: &Operand, to: &Operand) -> (usize, usize, usize) {
        if from.buffer == to.buffer {
            let n = self.rng.usize(..=from.len() / 2);
            return if self.rng.bool() { (0, from.len() - n, n) } else { (from.len() - n, 0, n) };
        }
        let most = from.len().min(to.len());
        let n = if self.rng.bool() { most } else { self.rng.usize(..=most) };
        (self.rng.usize(..=from.len() - n), self.rng.usize(..=to.len() - n), n)
    }

    fn pair(&mut self) -> (Operand, Operand) {
        let from = self.source();
        let to = if self.rng.u8(..6) == 0 { from.clone() } else { self.beside(&from, false) };
        self.last_written = Some(to.clone());
        (from, to)
    }

    fn ranged(&mut self, graph: &mut Graph, body: &mut Body) {
        let ((from, to), k, how) = (self.pair(), self.scalar(), self.rng.usize(..3));
        let (a, b, n) = self.ranges(&from, &to);
        let length = self.length(n, &from, &to);
        let n = || length.expr.clone();
        let out = [Buffer::overwrite, Buffer::read_write, Buffer::write][how](to.handle).between(b, n() + b);
        let node = graph.kernel(self.program, "ranged").global(n().round_up(GROUP)).local([GROUP]);
        let node = node.args((out, b, from.handle.read().between(a, n() + a), a, n(), how, k.expr.clone()));
        let effect = move |model: &mut Model| {
            let (input, k, n) = (model.get(&from), k.value(model), length.value(model) as usize);
            model.update(&to, b..b + n, |at, old| match (how, at - b) {
                (2, i) if i % 2 == 1 => old,
                (_, i) => (if how == 1 { old.wrapping_mul(3) } else { i as u32 })
                    .wrapping_add(input[a + i])
                    .wrapping_add(k),
            });
        };
        self.finish(node, true, body, Box::new(effect));
    }

    fn patterned(&mut self, graph: &mut Graph, body: &mut Body, kind: u8) {
        let (a, k) = (self.source(), self.scalar());
        let (b, out) =
            (self.beside(&a, true), if self.rng.u8(..5) == 0 { a.clone() } else { self.beside(&a, true) });
        // Now and then the launch stops short, and the rest must survive.
        let n = if self.rng.u8(..8) == 0 {
            (a.len() / GROUP * GROUP / 2).next_multiple_of(GROUP)
        } else {
            a.len()
        };
        let (global, len, width) = (n.next_multiple_of(GROUP), a.len(), a.width);
        let flat = |graph, name| Graph::kernel(graph, self.program, name).global([global]).local([GROUP]);
        self.last_written = Some(out.clone());
        let (node, effect): (_, Effect) = match kind {
            2 if b.buffer != out.buffer || b.handle == out.handle => (
                flat(graph, "zip").args((
                    a.handle.read().element(),
                    b.handle.read().element(),
                    out.handle.read_write().element(),
                    len,
                )),
                Box::new(move |model| {
                    let (a, b) = (model.get(&a), model.get(&b));
                    model.update(&out, 0..n, |i, old| (old ^ a[i]).wrapping_add(b[i].wrapping_mul(7)));
                }),
            ),
            3 => (
                flat(graph, "geometry").args((out.handle.read_write().element(), len)),
                Box::new(move |model| {
                    let term = |i| global + 3 * (i / GROUP) + 5 * (global / GROUP) + 7 * (i % GROUP);
                    model.update(&out, 0..n, |i, old| old.wrapping_add(term(i) as u32));
                }),
            ),
            4 if a.buffer != out.buffer => (
                (graph
                    .kernel(self.program, "stencil")
                    .global([width.next_multiple_of(GROUP), len / width])
                    .local([GROUP, 1]))
                .args((a.handle.read().halo(1), out.handle.overwrite().element(), width, len / width)),
                Box::new(move |model| {
                    let (input, last) = (model.get(&a), len / width - 1);
                    model.update(&out, 0..len, |i, _| {
                        let (y, x) = (i / width, i % width);
                        let below = input[(y + 1).min(last) * width + (x + 1) % width];
                        input[y.saturating_sub(1) * width + x].wrapping_add(below.wrapping_mul(2))
                    });
                }),
            ),
            5 => (
                flat(graph, "rotate_head").global([GROUP]).args((
                    out.handle,
                    Local(4 * GROUP),
                    len.min(GROUP),
                )),
                Box::new(move |model| {
                    let (old, n) = (model.get(&out), len.min(GROUP));
                    model.update(&out, 0..n, |i, _| old[(i + 1) % n].wrapping_add(1));
                }),
            ),
            _ => (
                flat(graph, "map").args((
                    a.handle.read().element(),
                    out.handle.overwrite().element(),
                    len,
                    k.expr.clone(),
                )),
                Box::new(move |model| {
                    let (input, k) = (model.get(&a), k.value(model));
                    model.update(&out, 0..n, |i, _| {
                        input[i].wrapping_mul(5).wrapping_add(k).wrapping_add(i as u32)
                    });
                }),
            ),
        };
        self.finish(node, true, body, effect);
    }

    /// Continues `run`, or starts one.
    fn reduce(
        &mut self,
        graph: &mut Graph,
        body: &mut Body,
        run: Option<(Operand, usize)>,
    ) -> (Operand, usize) {
        let (into, op) = run.unwrap_or_else(|| (self.operand(), self.rng.usize(..3)));
        let (from, target) = (self.beside(&into, false), into.clone());
        let (n, bins) = (from.len(), into.len().min(3));
        let access = into.handle.reduce([ReduceOp::Add, ReduceOp::Min, ReduceOp::Max][op]).range(..bins);
        let combine = [u32::wrapping_add, u32::min, u32::max][op];
        let (input, on_host) = (from.handle.read(), self.rng.u8(..4) == 0);
        let effect = Box::new(move |model: &mut Model| {
            let input = model.get(&from);
            model.update(&target, 0..bins, |bin, old| {
                input.iter().skip(bin).step_by(bins).copied().fold(old, combine)
            });
        });
        if on_host {
            let node = graph.host("accumulate", (input, access), move |(input, into)| {
                input
                    .iter()
                    .enumerate()
                    .for_each(|(i, &value)| into[i % bins] = combine(into[i % bins], value));
                Ok(())
            });
            self.finish(node, false, body, effect);
        } else {
            let node =
                graph.kernel(self.program, "accumulate").global([n.next_multiple_of(GROUP)]).local([GROUP]);
            self.finish(node.args((input, n, access, bins, op)), true, body, effect);
        }
        (into, op)
    }

    fn host(&mut self, graph: &mut Graph, body: &mut Body) {
        let ((from, to), update) = (self.pair(), self.rng.bool());
        let (a, b, n) = self.ranges(&from, &to);
        let out = if update { to.handle.read_write() } else { to.handle.overwrite() };
        let mix = move |old: u32, input: u32, param: u32| {
            (if update { old.rotate_left(5) } else { 1 }) ^ input ^ param
        };
        let length = self.length(n, &from, &to);
        let n = || length.expr.clone();
        let args = (from.handle.read().between(a, n() + a), self.param, out.between(b, n() + b));
        let node = graph.host("mix", args, move |(input, param, out)| {
            out.iter_mut().zip(input).for_each(|(out, &input)| *out = mix(*out, input, param));
            Ok(())
        });
        let effect = move |model: &mut Model| {
            let (input, param, n) = (model.get(&from), model.param, length.value(model) as usize);
            model.update(&to, b..b + n, |at, old| mix(old, input[a + at - b], param));
        };
        self.finish(node, false, body, Box::new(effect));
    }

    /// It takes its time, as saving does, and then logs what it sees.
    fn onlooker(&mut self, graph: &mut Graph, body: &mut Body) {
        let (seen, log) = (self.source(), self.log.clone());
        let pause = std::time::Duration::from_micros(self.rng.u64(..1000));
        let node = graph.host("look", seen.handle.read(), move |seen| {
            std::thread::sleep(pause);
            log.note(format!("{seen:?}"));
            Ok(())
        });
        let effect = move |model: &mut Model| model.log.push(format!("{:?}: done", model.get(&seen)));
        self.finish(node, false, body, Box::new(effect));
    }

    fn transfer(&mut self, graph: &mut Graph, body: &mut Body, kind: u8) {
        let ((from, to), k) = (self.pair(), self.scalar());
        let (a, b, n) = self.ranges(&from, &to);
        let length = self.length(n, &from, &to);
        let other = self.beside(&from, true);
        let whole =
            |each: &Operand| each.handle == self.wholes[each.buffer].handle && self.tiled[each.buffer];
        let source = from.handle.read().range(a..a + n);
        let library_copy = move |call: Foreign<'_>| {
            Ok(call.queue.copy(&call.memory[0], 4 * a, &call.memory[1], 4 * b, 4 * n, &[], n % 2 == 0)?)
        };
        let (node, effect): (_, Effect) = match kind {
            10 => (
                match ((a + b) % 2, length.expr == n.into()) {
                    (0, true) => {
                        graph.foreign("copy", (source, to.handle.overwrite().range(b..b + n)), library_copy)
                    }
                    (_, true) => graph.copy_range(source, to.handle, b),
                    _ => graph.copy_between(
                        from.handle.read().between(a, length.expr.clone() + a),
                        to.handle,
                        b,
                    ),
                },
                Box::new(move |model| {
                    let (input, n) = (model.get(&from), length.value(model) as usize);
                    model.update(&to, b..b + n, |at, _| input[a + at - b]);
                }),
            ),
            11 => (
                graph.fill_between(to.handle.overwrite().between(b, length.expr.clone() + b), k.expr.clone()),
                Box::new(move |model| {
                    let (value, n) = (k.value(model), length.value(model) as usize);
                    model.update(&to, b..b + n, |_, _| value);
                }),
            ),
            12 if !whole(&from) && !whole(&other) => (
                graph.swap(from.handle, other.handle),
                Box::new(move |model| {
                    let (first, second) = (model.get(&from), model.get(&other));
                    model.update(&from, 0..first.len(), |i, _| second[i]);
                    model.update(&other, 0..first.len(), |i, _| first[i]);
                }),
            ),
            _ if self.rng.bool() => (graph.upload(from.handle), Box::new(|_| {})),
            _ => (graph.download(from.handle), Box::new(|_| {})),
        };
        self.finish(node, true, body, effect);
    }

    fn control(&mut self, graph: &mut Graph, outer: &mut Body, depth: usize) {
        let (rounds, nodes, program) = (self.rng.u32(..4), self.rng.usize(..6), self.program);
        let flag = graph.buffer::<u32>("", [1]);
        let (mut body, mut otherwise) = (Body::default(), Body::default());
        let kind = self.rng.u8(..3);
        let is_computed = self.values.is_wanted() || self.values.is_wanted();
        let computed_rounds = self.values.up_to(3).filter(|_| kind == 0);
        let count = computed_rounds.unwrap_or(Twin::constant(rounds as usize));
        let (from, step) = if kind == 0 && is_computed { (9, self.values.rng.i32(-3..3)) } else { (0, 1) };
        let mut looped = |graph: &mut Graph, index| {
            self.values.counters.push(index);
            body = self.body(graph, nodes, depth + 1);
            self.values.counters.pop();
        };
        let (node, tested) = match kind {
            0 => (graph.repeat_from(count.expr.clone(), from, step, looped), None),
            1 => {
                graph.fill(flag, rounds);
                let round = |graph: &mut Graph, counter: Param<u64>| {
                    looped(graph, counter.into());
                    graph.kernel(program, "decrement").global([1]).args(flag.read_write());
                };
                let condition = if is_computed { flag.value().at_least(1) } else { flag.value() };
                (graph.repeat_while(condition, 3, round), None)
            }
            _ => {
                let tested = self.source();
                let input = tested.handle.read().range(..1);
                graph.kernel(program, "parity").global([1]).args((input, flag.overwrite()));
                let parity = Twin::new(flag.value(), move |model| model.get(&tested)[0] >> 1 & 1);
                let condition = if is_computed { self.values.condition() } else { parity };
                let this = std::cell::RefCell::new(&mut *self);
                let then = |graph: &mut Graph| body = this.borrow_mut().body(graph, nodes, depth + 1);
                let other = |graph: &mut Graph| otherwise = this.borrow_mut().body(graph, 2, depth + 1);
                (graph.branch(condition.expr.clone(), then, other), Some(condition))
            }
        };
        outer.watched.extend(body.watched.iter().chain(&otherwise.watched).cloned());
        let effect = move |model: &mut Model| match tested.as_ref().map(|tested| tested.value(model)) {
            None => body.repeat(model, count.value(model), from, step),
            Some(1) => (body.run(model), otherwise.skip(model)).0,
            Some(_) => (body.skip(model), otherwise.run(model)).0,
        };
        self.finish(node, false, outer, Box::new(effect));
    }
}
