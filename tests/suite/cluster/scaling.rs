//! What makes more ranks faster: halos that travel while kernels run, few meetings, and tiles that stay put.

use std::sync::OnceLock;

use clflow::plan::{FuseStencils, Split};
use clflow::{Buffer, Graph, Machine, Options, Plan};

use super::{on_ranks, together};
use crate::support::graph;

const WIDTH: usize = 16;
const SPREAD: &str = "
kernel void spread(global const uint* now, global const uint* source, global uint* next, int width, int len) {
    int i = get_global_id(1) * width + get_global_id(0), far = 2 * width;
    if (i >= len) return;
    uint above = i >= far ? now[i - far] : 1, below = i + far < len ? now[i + far] : 2;
    next[i] = source[i] + 3 * above + 5 * below;
}";

/// A loop in which each row takes in those two away from it.
pub struct Stencil {
    pub graph: Graph,
    pub plate: Buffer<u32>,
    pub source: Buffer<u32>,
    rows: usize,
    rounds: u64,
    expected: OnceLock<Vec<u32>>,
}

impl Stencil {
    pub fn new(rows: usize, rounds: u64) -> Self {
        Self::launched(rows, rounds, &[WIDTH, rows])
    }

    fn launched(rows: usize, rounds: u64, global: &[usize]) -> Self {
        let mut graph = Graph::new();
        // SAFETY: the kernel reads two rows beyond its own, and writes only its element.
        let program = unsafe { graph.program("main", SPREAD) };
        let [plate, source] = ["plate", "source"].map(|name| graph.input::<u32>(name, [rows, WIDTH]));
        let next = graph.buffer::<u32>("next", [rows, WIDTH]);
        graph.mark_output(plate);
        graph.repeat(rounds, |graph, _| {
            let sizes = [WIDTH, rows * WIDTH].map(|size| size as i32);
            let (now, added) = (plate.read().halo(2), source.read().element());
            let args = (now, added, next.overwrite().element(), sizes[0], sizes[1]);
            graph.kernel(program, "spread").global(global).args(args);
            graph.swap(plate, next);
        });
        Self { graph, plate, source, rows, rounds, expected: OnceLock::new() }
    }

    /// The contents for both inputs.
    pub fn start(&self) -> Vec<u32> {
        (0..(self.rows * WIDTH) as u32).collect()
    }

    pub fn expected(&self) -> &[u32] {
        let round = |now: Vec<u32>, _| {
            let cell = |at: usize| {
                let above = at.checked_sub(2 * WIDTH).map_or(1, |at| now[at]).wrapping_mul(3);
                let below = now.get(at + 2 * WIDTH).map_or(2, |value| *value).wrapping_mul(5);
                above.wrapping_add(below).wrapping_add(at as u32)
            };
            (0..now.len()).map(cell).collect()
        };
        self.expected.get_or_init(|| (0..self.rounds).fold(self.start(), round))
    }
}

/// Equal GPUs, one on each host.
fn hosts(count: usize) -> Machine {
    let mut machine = Machine::with_gpus(count);
    machine.hosts = count;
    machine.devices.iter_mut().enumerate().for_each(|(host, device)| device.host = host);
    machine
}

#[test]
fn a_stencil_launches_its_edges_apart_and_is_right_over_many_rounds() {
    on_ranks(&[2, 3], |cluster| {
        let runtime = together(cluster).options(Options::new().split(Split::Always)).build().unwrap();
        for (rows, global) in [(101, &[WIDTH, 101][..]), (301, &[WIDTH * 301])] {
            let stencil = Stencil::launched(rows, 75, global);
            let mut pipeline = runtime.compile(&stencil.graph).unwrap();
            pipeline.set(stencil.source, &stencil.start()).unwrap();
            for _ in 0..2 {
                pipeline.set(stencil.plate, &stencil.start()).unwrap();
                let launches = pipeline.run().unwrap().traffic.launches;
                assert_eq!(launches, 75 * (3 * cluster.ranks() as u64 - 2), "{global:?}");
                assert_eq!(pipeline.get(stencil.plate).unwrap(), stencil.expected(), "{global:?}");
            }
        }
    });
}

#[test]
fn fused_stencils_are_right_with_a_launch_for_several_rounds() {
    on_ranks(&[2, 3], |cluster| {
        let options = Options::new().split(Split::Always).fuse_stencils(FuseStencils::Always);
        let stencil = Stencil::new(901, 75);
        let mut pipeline =
            together(cluster).options(options).build().unwrap().compile(&stencil.graph).unwrap();
        pipeline.set(stencil.source, &stencil.start()).unwrap();
        pipeline.set(stencil.plate, &stencil.start()).unwrap();
        let launches = pipeline.run().unwrap().traffic.launches_per_device;
        assert!(launches.iter().all(|launches| (1..75 / 2).contains(launches)), "{launches:?}");
        assert_eq!(pipeline.get(stencil.plate).unwrap(), stencil.expected());
    });
}

#[test]
fn a_network_that_is_quicker_than_the_kernel_adds_nothing_to_a_round() {
    let round = |latency_us| {
        let mut machine = hosts(2);
        machine.network.latency_us = latency_us;
        let seconds = [100, 200].map(|rounds| {
            let stencil = Stencil::new(1 << 24, rounds);
            Plan::new(&stencil.graph, &machine, &Options::new().split(Split::Always))
                .unwrap()
                .simulate()
                .seconds
        });
        1e6 * (seconds[1] - seconds[0]) / 100.0
    };
    let quick = round(0.0);
    assert!(round(quick / 2.0) < 1.05 * quick, "{quick} us became {}", round(quick / 2.0));
}

#[test]
fn the_tiles_of_a_factorisation_stay_where_they_are_written_and_keep_the_hosts_level() {
    const TILES: usize = 24;
    let (mut graph, program) = graph();
    let matrix = graph.buffer::<u32>("matrix", [TILES * 1024, TILES * 1024]);
    let (tiles, mut writers) = (graph.tile(matrix, [TILES, TILES]), Vec::new());
    for step in 0..TILES {
        for (row, column) in (step + 1..TILES).flat_map(|row| (step + 1..=row).map(move |at| (row, at))) {
            let [left, right] = [row, column].map(|at| tiles.at([at, step]).read());
            let args = (left, right, tiles.at([row, column]).read_write());
            let node = graph.kernel(program, "sum2").global([1 << 20]).args(args).cost_us(300.0);
            writers.push(((row, column), node.id()));
        }
    }
    let plan = Plan::new(&graph, &hosts(4), &Options::new()).unwrap();
    writers.sort_by_key(|&(tile, _)| tile);
    for same in writers.chunk_by(|a, b| a.0 == b.0) {
        assert!(same.iter().all(|&(_, node)| plan.sites(node) == plan.sites(same[0].1)), "{:?}", same[0].0);
    }
    let launches = plan.traffic().launches_per_device;
    assert!(launches.iter().all(|&count| 100 * count < 28 * writers.len() as u64), "{launches:?}");
}
