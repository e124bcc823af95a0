//! Random operations, some of which fail, against a model that does them one at a time.

use std::ops::Range;

use clflow::graph::Program;
use clflow::{Buffer, Options, Stream};
use fastrand::Rng;

use crate::support::{builder, rounds};

const LEN: usize = 24;
const SOURCE: &str = "
    kernel void stir(global const uint* in, uint from, global uint* out, uint to, uint count, uint keep, uint delay) {
        uint busy = 1;
        for (uint i = 0; i < delay; i++) busy = rotate(busy ^ (busy << 1), 5u);
        for (uint i = 0; busy && i < count; i++) out[to + i] = (keep ? out[to + i] * 31 : 0) + in[from + i] + 1;
    }";

fn stir(input: u32, old: u32) -> u32 {
    old.wrapping_mul(31).wrapping_add(input).wrapping_add(1)
}

struct Trial {
    rng: Rng,
    stream: Stream,
    program: Program,
    devices: usize,
    buffers: Vec<Buffer<u32>>,
    /// `None` is spoiled.
    model: Vec<Vec<Option<u32>>>,
    failure_rate: f64,
    /// Whether most operations are quick launches like the last.
    calm: bool,
}

impl Trial {
    /// Two buffers, and a range of each, of one length.
    fn operands(&mut self) -> [(usize, Range<usize>); 2] {
        let len = [LEN, 1, self.rng.usize(..=LEN)][self.rng.usize(..3)];
        let (count, from) = (self.buffers.len(), self.rng.usize(..self.buffers.len()));
        [from, (from + self.rng.usize(1..count)) % count].map(|index| {
            let start = self.rng.usize(..=LEN - len);
            (index, start..start + len)
        })
    }

    fn values(&self, (index, range): &(usize, Range<usize>)) -> Option<Vec<u32>> {
        self.model[*index][range.clone()].iter().copied().collect()
    }

    fn step(&mut self) -> clflow::Result<()> {
        let ([source, target], keep, value) = (self.operands(), self.rng.bool(), self.rng.u32(..));
        let (len, to, device) = (target.1.len(), self.buffers[target.0], self.rng.usize(..self.devices));
        let read = self.buffers[source.0].read().range(source.1.clone());
        let write = if keep { to.read_write() } else { to.overwrite() }.range(target.1.clone());
        let old = if keep { self.values(&target) } else { Some(vec![0; len]) };
        let stirred = self
            .values(&source)
            .zip(old)
            .map(|(input, old)| input.into_iter().zip(old).map(|(a, b)| stir(a, b)).collect());
        let calm = self.calm && self.rng.u8(..8) > 0;
        let result: Option<Vec<u32>> = match self.rng.u8(..if calm { 9 } else { 20 }) {
            0..=8 => {
                let delay = if self.rng.u8(..8) == 0 { 40_000 } else { 0 };
                let launch = self.stream.kernel(self.program, "stir").global([1]).local([1]);
                let launch =
                    launch.args((read, source.1.start, write, target.1.start, len, u32::from(keep), delay));
                let launch = if !calm && self.rng.bool() { launch.device(device) } else { launch };
                // A wrong hint must not change a result.
                if calm || self.rng.bool() { launch.cost_us(1.0) } else { launch }.enqueue()?;
                stirred
            }
            9..=11 => {
                let fails = self.rng.f64() < self.failure_rate;
                self.stream.host("stir", (read, write), move |(input, out)| {
                    input
                        .iter()
                        .zip(out)
                        .for_each(|(&input, out)| *out = stir(input, if keep { *out } else { 0 }));
                    if fails { Err("bad luck".into()) } else { Ok(()) }
                })?;
                stirred.filter(|_| !fails)
            }
            12 => self.stream.copy_range(read, to, target.1.start).map(|()| self.values(&source))?,
            13 => {
                let [from, at, bytes] = [source.1.start, target.1.start, len].map(|elements| elements * 4);
                self.stream.foreign(
                    "copy",
                    device,
                    (read, to.overwrite().range(target.1.clone())),
                    move |work| {
                        Ok(work.queue.copy(&work.memory[0], from, &work.memory[1], at, bytes, &[], keep)?)
                    },
                )?;
                self.values(&source)
            }
            14 | 15 => self.stream.fill_range(write, value).map(|()| Some(vec![value; len]))?,
            16 => self.stream.set_range(write, &vec![value; len]).map(|()| Some(vec![value; len]))?,
            17 => {
                let wanted = self.values(&source);
                if keep {
                    assert_eq!(self.stream.wait(read).is_ok(), wanted.is_some());
                }
                assert_eq!(self.stream.get_range(read).ok(), wanted.as_deref());
                return Ok(());
            }
            18 => return if keep { self.stream.upload(to, device) } else { self.stream.download(to) },
            _ => {
                self.stream.free(to)?;
                (self.buffers[target.0], self.model[target.0]) =
                    (self.stream.buffer("", [LEN])?, vec![Some(0); LEN]);
                return Ok(());
            }
        };
        for (at, element) in self.model[target.0][target.1].iter_mut().enumerate() {
            *element = result.as_ref().map(|values| values[at]);
        }
        Ok(())
    }
}

#[test]
fn random_operations_give_the_results_of_doing_them_in_order() {
    for (devices, queues) in [(1, 16), (1, 1), (2, 3), (3, 16)] {
        let runtime = builder(devices).options(Options::new().queues(queues)).build().unwrap();
        let context = runtime.context().unwrap();
        let _built: Vec<_> =
            (0..devices).map(|device| context.program(device, &SOURCE.into()).unwrap()).collect();
        for seed in 0..rounds(30) {
            println!("{devices} devices, {queues} queues, seed {seed}");
            let (mut stream, mut rng) = (runtime.stream().unwrap(), Rng::with_seed(seed));
            // SAFETY: each launch touches the ranges that it declares.
            let program = unsafe { stream.program("stir", SOURCE) };
            let buffers: Vec<_> = (0..rng.usize(2..7)).map(|_| stream.buffer("", [LEN]).unwrap()).collect();
            let (model, failure_rate) =
                (vec![vec![Some(0); LEN]; buffers.len()], [0.0, 0.0, 0.1][seed as usize % 3]);
            let mut trial =
                Trial { rng, stream, program, devices, buffers, model, failure_rate, calm: seed % 4 == 1 };
            (0..300).try_for_each(|_| trial.step()).unwrap();
            for (index, buffer) in trial.buffers.clone().into_iter().enumerate() {
                let wanted = trial.values(&(index, 0..LEN));
                assert_eq!(trial.stream.get(buffer).ok(), wanted.as_deref());
            }
            assert!(trial.stream.finish().is_ok() || failure_rate > 0.0);
        }
    }
}
