//! Nodes that take null pointers and casts, or pass data through complex numbers and structs.

use clflow::graph::{Cast, Null};
use clflow::{Complex, Graph, Storable};

use super::{GROUP, Generator};
use crate::random::model::{Body, Model};

/// The most elements in a detour, so that its buffers fit a device whose memory is tight.
const LONGEST_DETOUR: usize = 40;

/// `Triple` in the kernels. Its size is no power of two.
type Triple = [u32; 3];

impl Generator {
    pub(super) fn unusual(&mut self, graph: &mut Graph, body: &mut Body) {
        match self.rng.u8(..4) {
            0 => self.masked(graph, body),
            1 => self.cast(graph, body),
            2 => self.detour::<Triple>(graph, body, "triples", |value| value.wrapping_mul(3) ^ 9),
            _ => self.detour::<Complex<f32>>(graph, body, "complex", |value| value.rotate_left(16)),
        }
    }

    fn masked(&mut self, graph: &mut Graph, body: &mut Body) {
        let out = self.source();
        let mask = Some(self.beside(&out, true)).filter(|mask| mask.buffer != out.buffer && self.rng.bool());
        let n = out.len();
        let node = graph.kernel(self.program, "masked").global([n.next_multiple_of(GROUP)]).local([GROUP]);
        let node = node.args((out.handle.read_write().element(), n));
        let node = match &mask {
            Some(mask) => node.args(mask.handle.read().element()),
            None => node.args(Null),
        };
        let effect = move |model: &mut Model| {
            let added = mask.as_ref().map_or(vec![11; n], |mask| model.get(mask));
            model.update(&out, 0..n, |i, old| old.wrapping_add(added[i]));
        };
        self.finish(node, true, body, Box::new(effect));
    }

    /// Adds to each byte of the first few elements.
    fn cast(&mut self, graph: &mut Graph, body: &mut Body) {
        let out = self.source();
        let n = self.rng.usize(1..=out.len());
        let node =
            graph.kernel(self.program, "bytes").global([(4 * n).next_multiple_of(GROUP)]).local([GROUP]);
        let node = match self.rng.bool() {
            true => node.args((Cast(out.handle), 4 * n)),
            false => node.args((Cast(out.handle.read_write().range(..n)), 4 * n)),
        };
        let bump = |_, old: u32| u32::from_ne_bytes(old.to_ne_bytes().map(|byte| byte.wrapping_add(3)));
        self.finish(node, true, body, Box::new(move |model| model.update(&out, 0..n, bump)));
    }

    /// Launches `to_NAME` and `from_NAME`, perhaps with a copy between them. Together they apply `change`.
    fn detour<T: Storable>(
        &mut self,
        graph: &mut Graph,
        body: &mut Body,
        name: &str,
        change: fn(u32) -> u32,
    ) {
        let (from, to) = self.pair();
        let n = from.len().min(to.len()).min(LONGEST_DETOUR);
        let program = self.program;
        let global = [n.next_multiple_of(GROUP)];
        let mut held = graph.buffer::<T>("", [n]);
        let node = graph.kernel(program, &format!("to_{name}")).global(global).local([GROUP]);
        let node = node.args((from.handle.read().range(..n), held.overwrite().element(), n));
        self.finish(node, true, body, Box::new(|_| {}));
        if self.rng.bool() {
            let copy = graph.buffer::<T>("", [n]);
            self.finish(graph.copy(held, copy), true, body, Box::new(|_| {}));
            held = copy;
        }
        let node = graph.kernel(program, &format!("from_{name}")).global(global).local([GROUP]);
        let node = if self.rng.bool() { node.args(held) } else { node.args(held.read().element()) };
        let node = node.args((to.handle.overwrite().range(..n).element(), n));
        let effect = move |model: &mut Model| {
            let input = model.get(&from);
            model.update(&to, 0..n, |i, _| change(input[i]));
        };
        self.finish(node, true, body, Box::new(effect));
    }
}
