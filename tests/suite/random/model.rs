//! One memory, on which nodes run one at a time.

use std::collections::HashSet;
use std::rc::Rc;

use clflow::Buffer;

/// A buffer or a tile.
#[derive(Clone)]
pub struct Operand {
    pub handle: Buffer<u32>,
    /// The index of its buffer in the model.
    pub buffer: usize,
    /// Its elements' places in that buffer.
    pub elements: Rc<[usize]>,
    pub width: usize,
}

impl Operand {
    pub fn len(&self) -> usize {
        self.elements.len()
    }
}

#[derive(Default)]
pub struct Model {
    pub buffers: Vec<Vec<u32>>,
    pub param: u32,
    /// The index of each loop that is running.
    pub counters: Vec<u32>,
    /// What the callbacks are told.
    pub log: Vec<String>,
    /// The buffers and places of the elements that nodes have written.
    pub written: HashSet<(usize, usize)>,
}

impl Model {
    pub fn get(&self, operand: &Operand) -> Vec<u32> {
        operand.elements.iter().map(|&at| self.buffers[operand.buffer][at]).collect()
    }

    /// Sets element `i` of the operand to `value(i, old)` for each `i` in `range`.
    pub fn update(
        &mut self,
        operand: &Operand,
        range: std::ops::Range<usize>,
        value: impl Fn(usize, u32) -> u32,
    ) {
        for i in range {
            let element = &mut self.buffers[operand.buffer][operand.elements[i]];
            *element = value(i, *element);
            self.written.insert((operand.buffer, operand.elements[i]));
        }
    }
}

/// What a node does to the model.
pub type Effect = Box<dyn Fn(&mut Model)>;

/// Some nodes in order, and the names of those that have callbacks.
#[derive(Default)]
pub struct Body {
    pub effects: Vec<Effect>,
    pub watched: Vec<String>,
}

impl Body {
    pub fn run(&self, model: &mut Model) {
        self.effects.iter().for_each(|effect| effect(model));
    }

    pub fn skip(&self, model: &mut Model) {
        model.log.extend(self.watched.iter().map(|name| format!("{name}: skipped")));
    }

    pub fn repeat(&self, model: &mut Model, rounds: u32, from: i32, step: i32) {
        for round in 0..rounds {
            model.counters.push((from + step * round as i32) as u32);
            self.run(model);
            model.counters.pop();
        }
        if rounds == 0 {
            self.skip(model);
        }
    }
}
