//! Random graphs whose sizes follow their inputs give, at every size, what running their nodes in order gives.

use clflow::graph::{Expr, NodeBuilder, Program};
use clflow::opencl::Foreign;
use clflow::{Buffer, Graph, Param, Runtime, dims};
use fastrand::Rng;

use super::options;
use crate::support::{context, seeds};

const GROUP: usize = 8;
/// The shapes, as [`Shape::extents`] gives them. Buffers 0 and 1 are inputs, and bind all names.
const SHAPES: [Shape; 9] = {
    use Shape::{Fixed, Line, Plane};
    [Line, Plane, Line, Line, Line, Plane, Plane, Fixed, Fixed]
};
const FIXED_LEN: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Line,
    Plane,
    Fixed,
}

/// The names, as handles or as values.
#[derive(Clone, Copy, Default, Debug)]
struct Names<T> {
    n: T,
    h: T,
    w: T,
}

impl Shape {
    fn extents(self, Names { n, h, w }: Names<usize>) -> Vec<usize> {
        match self {
            Self::Line => vec![n],
            Self::Plane => vec![h, w],
            Self::Fixed => vec![FIXED_LEN],
        }
    }

    fn len(self, Names { n, h, w }: Names<Param<u64>>) -> Expr {
        match self {
            Self::Line => n.into(),
            Self::Plane => h * w,
            Self::Fixed => FIXED_LEN.into(),
        }
    }
}

#[derive(Default)]
struct Model {
    names: Names<usize>,
    buffers: Vec<Vec<u32>>,
}

type Effect = Box<dyn Fn(&mut Model)>;

struct Generator {
    rng: Rng,
    devices: usize,
    program: Program,
    names: Names<Param<u64>>,
    buffers: Vec<Buffer<u32>>,
    last_written: usize,
}

impl Generator {
    fn body(&mut self, graph: &mut Graph, nodes: usize, may_loop: bool) -> Vec<Effect> {
        (0..nodes).map(|_| self.node(graph, may_loop)).collect()
    }

    /// Another buffer than `from`, of its shape or of any.
    fn target(&mut self, from: usize, same_shape: bool) -> usize {
        let fits = |&to: &usize| to != from && (!same_shape || SHAPES[to] == SHAPES[from]);
        self.last_written = std::iter::repeat_with(|| self.rng.usize(..SHAPES.len())).find(fits).unwrap();
        self.last_written
    }

    fn pin<K>(&mut self, node: NodeBuilder<'_, K>) {
        if self.rng.u8(..8) == 0 {
            node.device(self.rng.usize(..self.devices));
        }
    }

    fn node(&mut self, graph: &mut Graph, may_loop: bool) -> Effect {
        let from = if self.rng.bool() { self.last_written } else { self.rng.usize(..SHAPES.len()) };
        match self.rng.u8(..12) {
            0 if may_loop => self.repeat(graph),
            1 => {
                let to = self.target(from, true);
                graph.swap(self.buffers[from], self.buffers[to]);
                Box::new(move |model| model.buffers.swap(from, to))
            }
            2..=4 => self.copy(graph, from),
            5 | 6 if SHAPES[from] == Shape::Plane => self.stencil(graph, from),
            _ => self.map(graph, from),
        }
    }

    fn repeat(&mut self, graph: &mut Graph) -> Effect {
        let mut body = Vec::new();
        graph.repeat(self.names.n % 3, |graph, _| body = self.body(graph, 3, false));
        Box::new(move |model| {
            (0..model.names.n % 3).for_each(|_| body.iter().for_each(|effect| effect(model)))
        })
    }

    /// Over all of two buffers, or over their first halves, with a size as its scalar.
    fn map(&mut self, graph: &mut Graph, from: usize) -> Effect {
        let to = self.target(from, true);
        let divisor = if self.rng.u8(..4) == 0 { 2 } else { 1 };
        let len = SHAPES[from].len(self.names);
        let count = (len.clone() - len % divisor) / divisor;
        let (source, target) = (self.buffers[from], self.buffers[to]);
        let node = graph.kernel(self.program, "map").global(count.clone().round_up(GROUP)).local([GROUP]);
        let node = match self.rng.bool() {
            true => node.args((source, target)),
            false => node.args((source.read().element(), target.write().element())),
        };
        self.pin(node.args((count, self.names.w)));
        Box::new(move |model| {
            for i in 0..model.buffers[from].len() / divisor {
                let scaled = model.buffers[from][i].wrapping_mul(5);
                model.buffers[to][i] = scaled.wrapping_add((model.names.w + i) as u32);
            }
        })
    }

    fn stencil(&mut self, graph: &mut Graph, from: usize) -> Effect {
        let to = self.target(from, true);
        let Names { h, w, .. } = self.names;
        let node =
            graph.kernel(self.program, "stencil").global(dims![w.round_up(GROUP), h]).local([GROUP, 1]);
        self.pin(node.args((
            self.buffers[from].read().halo(1),
            self.buffers[to].overwrite().element(),
            w,
            h,
        )));
        Box::new(move |model| {
            let Names { h, w, .. } = model.names;
            for (y, x) in (0..h * w).map(|at| (at / w, at % w)) {
                let input = &model.buffers[from];
                let below = input[(y + 1).min(h - 1) * w + (x + 1) % w];
                model.buffers[to][y * w + x] =
                    input[y.saturating_sub(1) * w + x].wrapping_add(below.wrapping_mul(2));
            }
        })
    }

    /// From the end of one buffer to the start of another, by a copy, a host function or a library call.
    fn copy(&mut self, graph: &mut Graph, from: usize) -> Effect {
        let to = self.target(from, false);
        let len = SHAPES[from].len(self.names);
        let count = len.clone().min(SHAPES[to].len(self.names));
        let source = self.buffers[from].read().between(len.clone() - count.clone(), len);
        let target = self.buffers[to].overwrite().between(0, count);
        let library_copy = |call: Foreign<'_>| {
            let [from, to] = [0, 1].map(|at| 4 * call.shapes[at].iter().product::<usize>());
            let bytes = from.min(to);
            Ok(call.queue.copy(&call.memory[0], from - bytes, &call.memory[1], 0, bytes, &[], false)?)
        };
        match self.rng.u8(..3) {
            0 => self.pin(graph.copy_between(source, self.buffers[to], 0)),
            1 => self.pin(graph.foreign("copy", (source, target), library_copy)),
            _ => {
                _ = graph.host("copy", (source, target), |(from, to)| {
                    to.copy_from_slice(from);
                    Ok(())
                })
            }
        }
        Box::new(move |model| {
            let source = model.buffers[from].clone();
            let count = source.len().min(model.buffers[to].len());
            model.buffers[to][..count].copy_from_slice(&source[source.len() - count..]);
        })
    }
}

/// Runs one random graph at several sizes.
pub fn compare(runtime: &Runtime, devices: usize, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut graph = Graph::new();
    // SAFETY: the generator keeps each kernel to the accesses that it declares.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let names = Names { n: graph.size("n"), h: graph.size("h"), w: graph.size("w") };
    let mut buffers = Vec::new();
    for (index, shape) in SHAPES.into_iter().enumerate() {
        let extents = if shape == Shape::Plane { dims![names.h, names.w] } else { dims![shape.len(names)] };
        buffers.push(graph.buffer::<u32>(&format!("b{index}"), extents));
    }
    for &input in &buffers[..2] {
        graph.mark_input(input);
    }
    // Only a line can be a temporary: then no change of size leaves it with its shape and a new use.
    let outputs: Vec<_> = (0..SHAPES.len()).filter(|&at| !(2..4).contains(&at) || rng.u8(..3) == 0).collect();
    for &output in &outputs {
        graph.mark_output(buffers[output]);
    }
    let mut generator =
        Generator { rng: rng.fork(), devices, program, names, buffers: buffers.clone(), last_written: 0 };
    let body = generator.body(&mut graph, rng.usize(2..12), true);

    let mut pipeline = runtime.compile(&graph).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let mut model = Model { buffers: vec![Vec::new(); SHAPES.len()], ..Model::default() };
    for run in 0..10 {
        let old = model.names;
        if run == 0 || rng.u8(..4) > 0 {
            let n = (old.n + [1, 8, rng.usize(1..150)][rng.usize(..3)]) % 160;
            model.names = if run > 0 && rng.bool() {
                Names { n, ..old }
            } else {
                Names { n, h: rng.usize(1..9), w: rng.usize(1..18) }
            };
        }
        for (index, shape) in SHAPES.into_iter().enumerate() {
            let extents = shape.extents(model.names);
            if run == 0 || extents != shape.extents(old) {
                let start = || if index < 2 { rng.u32(..) } else { 0 };
                model.buffers[index] = std::iter::repeat_with(start).take(extents.iter().product()).collect();
                if index < 2 {
                    pipeline.set_shaped(buffers[index], extents, &model.buffers[index]).unwrap();
                }
            }
        }
        let about = format!("seed {seed}, run {run}, {:?}", model.names);
        pipeline.run().unwrap_or_else(|error| panic!("{about}: {error}"));
        assert_eq!(pipeline.plan().verify(), Ok(()), "{about}");
        body.iter().for_each(|effect| effect(&mut model));
        for &output in outputs.iter().filter(|_| run == 9 || rng.bool()) {
            assert_eq!(pipeline.get(buffers[output]).unwrap(), model.buffers[output], "{about}, b{output}");
        }
    }
}

#[test]
fn results_are_those_of_running_in_order_at_every_size() {
    let contexts = [context(1), context(2)];
    for seed in seeds(24) {
        let devices = 1 + seed as usize % 2;
        let options = options(&mut Rng::with_seed(!seed)).optimize(seed % 3 > 0);
        let runtime = Runtime::builder().devices(contexts[devices - 1].clone()).options(options).learn(false);
        compare(&runtime.build().unwrap(), devices, seed);
    }
}
