//! Seeded generators of placement problems. Their costs are invented, not measured.

use std::collections::HashMap;

use clflow::plan::policy::Problem;
use fastrand::Rng;

/// A graph with no machine yet.
#[derive(Default)]
pub struct Shape {
    /// Each task's time on a CPU, and the kind of work that it is.
    tasks: Vec<(f64, usize)>,
    edges: Vec<(usize, usize)>,
}

impl Shape {
    fn add(&mut self, work: f64, kind: usize, parents: impl IntoIterator<Item = usize>) -> usize {
        let task = self.tasks.len();
        self.tasks.push((work, kind));
        self.edges.extend(parents.into_iter().map(|parent| (parent, task)));
        task
    }

    /// Puts the graph on a machine where a mean edge takes `ccr` times as long as a mean task.
    /// `speedups` has a row per kind of work, and each cost then varies by the share `spread` either way.
    pub fn on(&self, speedups: &[Vec<f64>], spread: f64, ccr: f64, random: &mut Rng) -> Problem {
        let processors = speedups[0].len();
        let mut problem = Problem::new(processors);
        let (mut bandwidths, mut total) = (0.0, 0.0);
        for from in 0..processors {
            for to in 0..from {
                let bandwidth = f64::from(2 << random.u8(..3));
                problem.set_link(from, to, bandwidth, 0.0);
                problem.set_link(to, from, bandwidth, 0.0);
                bandwidths += 2.0 * bandwidth;
            }
        }
        for &(work, kind) in &self.tasks {
            let speedups = &speedups[kind % speedups.len()];
            let costs: Vec<_> =
                speedups.iter().map(|speedup| work / speedup * about_one(spread, random)).collect();
            total += costs.iter().sum::<f64>() / processors as f64;
            problem.add_task(&costs);
        }
        let data =
            ccr * total / self.tasks.len() as f64 * bandwidths / (processors * (processors - 1)) as f64;
        self.edges.iter().for_each(|&(from, to)| problem.add_edge(from, to, data * about_one(0.5, random)));
        problem
    }
}

fn about_one(spread: f64, random: &mut Rng) -> f64 {
    1.0 + spread * (2.0 * random.f64() - 1.0)
}

/// Layers of about `width` tasks, each with up to `most_parents` parents in the layer above.
pub fn layered(tasks: usize, width: usize, most_parents: usize, random: &mut Rng) -> Shape {
    let mut shape = Shape::default();
    let mut above = 0..0;
    while above.end < tasks {
        let layer = above.end..tasks.min(above.end + random.usize(width / 2 + 1..=width * 3 / 2));
        for _ in layer.clone() {
            let count = if above.is_empty() { 0 } else { random.usize(1..=most_parents) };
            let work = 100.0 * about_one(0.95, random);
            shape.add(work, 0, (0..count).map(|_| random.usize(above.clone())));
        }
        above = layer;
    }
    shape
}

fn fft(stages: usize) -> Shape {
    let (mut shape, width) = (Shape::default(), 1 << stages);
    for stage in 0..=stages {
        for block in 0..width {
            let inputs =
                stage.checked_sub(1).map(|last| [block, block ^ 1 << last].map(|at| last * width + at));
            shape.add(1000.0, stage.min(1), inputs.into_iter().flatten());
        }
    }
    shape
}

fn stencil(side: usize, steps: usize, random: &mut Rng) -> Shape {
    let (mut shape, cells) = (Shape::default(), side * side);
    for step in 0..steps {
        for cell in 0..cells {
            let near = |other: &usize| {
                (cell / side).abs_diff(other / side) + (cell % side).abs_diff(other % side) < 2
            };
            let parents =
                (0..cells).filter(near).filter(|_| step > 0).map(|other| (step - 1) * cells + other);
            shape.add(1000.0 * about_one(0.4, random), 1, parents);
        }
    }
    shape
}

/// Tiled Cholesky if `symmetric`, otherwise tiled LU.
fn factorisation(tiles: usize, symmetric: bool) -> Shape {
    let (mut shape, mut writers) = (Shape::default(), HashMap::new());
    let mut update = |work, kind, tile: (usize, usize), reads: &[(usize, usize)]| {
        let task =
            shape.add(work, kind, reads.iter().chain([&tile]).filter_map(|tile| writers.get(tile).copied()));
        writers.insert(tile, task);
    };
    for k in 0..tiles {
        update(1500.0, 0, (k, k), &[]);
        for i in k + 1..tiles {
            update(3000.0, 1, (i, k), &[(k, k)]);
            if !symmetric {
                update(3000.0, 1, (k, i), &[(k, k)]);
            }
        }
        for i in k + 1..tiles {
            for j in k + 1..if symmetric { i + 1 } else { tiles } {
                update(6000.0, 2, (i, j), &[(i, k), if symmetric { (j, k) } else { (k, j) }]);
            }
        }
    }
    shape
}

/// Rounds of scattering into short pipelines and gathering them again.
fn workflow(rounds: usize, width: usize, random: &mut Rng) -> Shape {
    let mut shape = Shape::default();
    let mut gathered = shape.add(100.0, 0, []);
    for _ in 0..rounds {
        let mut ends = vec![gathered; width];
        for _ in 0..random.usize(1..4) {
            let (work, kind) = (100.0 * f64::from(1 << random.u8(..6)), random.usize(..6));
            ends.iter_mut().for_each(|end| *end = shape.add(work * about_one(0.5, random), kind, [*end]));
        }
        gathered = shape.add(200.0, 0, ends);
    }
    shape
}

/// One problem of each family at each of five sizes, with its name.
pub fn all(seed: u64) -> Vec<(String, Problem)> {
    let random = &mut Rng::with_seed(seed);
    let mut problems = Vec::new();
    for size in 0..5 {
        let processors = [3, 4, 6, 6, 8][size];
        let gpus = random.usize(1..=2);
        let hybrid = [1.5, 6.0, 12.0].map(|speedup| {
            (0..processors).map(|at| if at < gpus { speedup * about_one(0.3, random) } else { 1.0 }).collect()
        });
        let mut kinds = |count| -> Vec<Vec<f64>> {
            (0..count).map(|_| (0..processors).map(|_| 2.0 * about_one(0.6, random)).collect()).collect()
        };
        let (related, unrelated, equal) = (kinds(1), kinds(6), [vec![1.0; processors]]);
        let tasks: usize = [25, 70, 200, 450, 1000][size];
        let families: [(_, _, &[Vec<f64>], _); 7] = [
            ("fft", fft(size + 3), &hybrid, 0.1),
            ("cholesky", factorisation(4 + 3 * size, true), &hybrid, 0.0),
            ("lu", factorisation(4 + 2 * size, false), &hybrid, 0.0),
            ("stencil", stencil(3 + size, 4 + 2 * size, random), &hybrid, 0.1),
            ("random", layered(tasks, tasks.isqrt(), 4, random), &equal, 0.5),
            ("related", workflow(1 + size / 2, 10 + 20 * size, random), &related, 0.0),
            ("unrelated", workflow(1 + size / 2, 10 + 20 * size, random), &unrelated, 0.0),
        ];
        for (family, shape, speedups, spread) in families {
            let ccr = if speedups == hybrid { [0.1, 0.5, 1.0] } else { [0.1, 1.0, 5.0] }[random.usize(..3)];
            let name = format!("{family}-n{}-p{processors}-ccr{ccr}", shape.tasks.len());
            problems.push((name, shape.on(speedups, spread, ccr, random)));
        }
    }
    problems
}
