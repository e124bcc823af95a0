//! The executor beside hand-written OpenCL on the fastest device: narrow kernels, large transfers, a
//! chain of tiny kernels, and kernels that alternate with host nodes.

mod timing;

use clflow::graph::Program;
use clflow::opencl::{Context, Kernel, Memory, NdRange, Queue, Source};
use clflow::{Graph, Options, Pipeline, Runtime};

use self::timing::{fastest_device, median_us};

const SOURCE: &str = "
    kernel void spin(global ulong* x, uint rounds) {
        ulong h = x[get_global_id(0)];
        for (uint i = 0; i <= rounds; i++) { h = (h ^ i) * 0x9e3779b97f4a7c15UL; h ^= h >> 32; }
        x[get_global_id(0)] = h;
    }";

/// One in-order queue, and no events.
struct ByHand {
    queue: Queue,
    kernel: Kernel,
}

impl ByHand {
    fn new(context: &Context) -> Self {
        let kernel = context.program(0, &Source::new(SOURCE)).unwrap().kernel("spin").unwrap();
        Self { queue: context.queue(0, false).unwrap(), kernel }
    }

    fn launch(&mut self, memory: &Memory, items: usize, rounds: u32) {
        self.kernel.set_memory(0, Some(memory)).unwrap();
        self.kernel.set_bytes(1, &rounds.to_ne_bytes()).unwrap();
        // SAFETY: each work item has an element.
        unsafe { self.queue.launch(&self.kernel, &NdRange::new([items]).with_local([items]), &[], false) }
            .unwrap();
    }
}

fn compile(context: &Context, optimize: bool, declare: impl FnOnce(&mut Graph, Program)) -> Pipeline {
    let mut graph = Graph::new();
    // SAFETY: each work item has an element.
    let program = unsafe { graph.program("main", SOURCE) };
    declare(&mut graph, program);
    let runtime = Runtime::builder().devices(context.clone()).options(Options::new().optimize(optimize));
    runtime.build().unwrap().compile(&graph).unwrap()
}

fn run_us(mut pipeline: Pipeline) -> f64 {
    median_us(15, || _ = pipeline.run().unwrap())
}

/// `launches` kernels, dealt over `buffers` buffers of `items` elements.
fn kernels(context: &Context, what: &str, [launches, buffers, items]: [usize; 3], rounds: u32) {
    let mut hand = ByHand::new(context);
    let memories: Vec<_> = (0..buffers).map(|_| context.allocate(0, 8 * items).unwrap()).collect();
    let by_hand = median_us(15, || {
        memories.iter().cycle().take(launches).for_each(|memory| hand.launch(memory, items, rounds));
        hand.queue.finish().unwrap();
    });
    for optimize in [false, true] {
        let ours = run_us(compile(context, optimize, |graph, program| {
            let all: Vec<_> = (0..buffers).map(|_| graph.buffer::<u64>("", [items])).collect();
            for x in all.iter().cycle().take(launches) {
                graph.kernel(program, "spin").global([items]).local([items]).args((x.read_write(), rounds));
            }
        }));
        let (state, ratio) = (if optimize { "on" } else { "off" }, by_hand / ours);
        println!(
            "{what}, optimiser {state}: {ours:.0} us; by hand on one queue {by_hand:.0} us; {ratio:.2}x"
        );
    }
}

fn transfers(context: &Context) {
    const BYTES: usize = 512 << 20;
    let mut data = None;
    let mut up = compile(context, true, |graph, _| {
        let x = *data.insert(graph.input::<u8>("data", [BYTES]));
        graph.upload(x);
    });
    let up_us = median_us(7, || {
        up.set_with(data.unwrap(), |_| {}).unwrap();
        assert_eq!(up.run().unwrap().traffic.bytes_to_devices, BYTES as u64);
    });
    drop(up);
    let down_us = run_us(compile(context, true, |graph, program| {
        let x = graph.output::<u64>("data", [BYTES / 8]);
        graph.kernel(program, "spin").global([1]).args((x.read_write(), 0));
    }));
    println!(
        "512 MiB: up {:.1} GB/s, down {:.1} GB/s",
        BYTES as f64 / up_us / 1e3,
        BYTES as f64 / down_us / 1e3
    );
}

fn pairs(context: &Context) {
    const PAIRS: usize = 1000;
    let mut hand = ByHand::new(context);
    let memory = context.allocate(0, 8).unwrap();
    let by_hand = median_us(PAIRS, || {
        hand.launch(&memory, 1, 0);
        hand.queue.finish().unwrap();
    });
    println!("launch and wait, by hand: {by_hand:.1} us");
    for read_back in [false, true] {
        let total = run_us(compile(context, true, |graph, program| {
            let x = graph.buffer::<u64>("x", [1]);
            for _ in 0..PAIRS {
                graph.kernel(program, "spin").global([1]).local([1]).args((x.read_write(), 0)).uses("turn");
                graph.host("", x.read().range(..usize::from(read_back)), |_| Ok(())).uses("turn");
            }
        }));
        let data = if read_back { "a value read back" } else { "no data moved" };
        println!("a kernel, then a host node, {data}: {:.1} us a pair", total / PAIRS as f64);
    }
}

fn main() {
    let context = fastest_device();
    kernels(&context, "64 narrow kernels", [64, 64, 32], 10_000);
    kernels(&context, "a chain of 5,000 tiny kernels", [5000, 1, 1], 0);
    transfers(&context);
    pairs(&context);
}
