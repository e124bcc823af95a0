//! The task lists that every scheduler in the comparison runs, and their sequential result.
//!
//! `benches/peers/workload.hpp` repeats them for the peers, and must change with this file.

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

pub const SHAPES: &str = "chain independent stencil cholesky random tree butterfly";

#[inline]
fn mix(hash: u64, value: u64) -> u64 {
    let hash = (hash ^ value).wrapping_mul(GOLDEN);
    hash ^ (hash >> 32)
}

/// SplitMix64.
fn next(state: &mut u64) -> u64 {
    *state = state.wrapping_add(GOLDEN);
    let z = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// What buffer `index` holds before a run.
pub fn initial(index: usize) -> u64 {
    next(&mut (index as u64))
}

pub fn checksum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, mix)
}

/// The new value of the buffer that task `id` writes.
#[inline]
pub fn body(id: u32, work: u32, old: u64, reads: impl IntoIterator<Item = u64>) -> u64 {
    let hash = reads.into_iter().fold(mix(old, id.into()), mix);
    (0..work.into()).fold(hash, mix)
}

pub struct Task {
    pub id: u32,
    pub work: u32,
    pub write: u32,
    count: u32,
    reads: [u32; 3],
}

impl Task {
    /// Distinct, and none is the buffer written.
    pub fn reads(&self) -> &[u32] {
        &self.reads[..self.count as usize]
    }
}

pub struct Workload {
    pub buffers: usize,
    pub tasks: Vec<Task>,
}

impl Workload {
    /// `shape` is one of [`SHAPES`]. With `-uneven` after it, `work` is the mean of a heavy-tailed
    /// distribution.
    pub fn new(shape: &str, nodes: u32, work: u32) -> Option<Self> {
        let (shape, is_uneven) = shape.strip_suffix("-uneven").map_or((shape, false), |shape| (shape, true));
        let (mut tasks, mut costs) = (Vec::new(), 7);
        let buffers = generate(shape, nodes, &mut |write, reads| {
            let mut task = Task { id: tasks.len() as u32, work, write, count: 0, reads: [0; 3] };
            for &read in reads {
                if read != write && !task.reads().contains(&read) {
                    task.reads[task.count as usize] = read;
                    task.count += 1;
                }
            }
            if is_uneven {
                // Pareto with an index of 1.5, whose mean is three times its least value.
                let uniform = (next(&mut costs) >> 11) as f64 / (1u64 << 53) as f64;
                task.work = (f64::from(work) / 3.0 * (1.0 - uniform).powf(-1.0 / 1.5)) as u32;
            }
            tasks.push(task);
        })?;
        tasks.truncate(nodes as usize);
        Some(Self { buffers: buffers as usize, tasks })
    }

    pub fn sequential_checksum(&self) -> u64 {
        let mut values: Vec<u64> = (0..self.buffers).map(initial).collect();
        for task in &self.tasks {
            let reads = task.reads().iter().map(|&read| values[read as usize]);
            values[task.write as usize] = body(task.id, task.work, values[task.write as usize], reads);
        }
        checksum(values)
    }
}

/// Gives `add` the written and read buffers of at least `nodes` tasks. Returns the number of buffers.
fn generate(shape: &str, nodes: u32, add: &mut dyn FnMut(u32, &[u32])) -> Option<u32> {
    Some(match shape {
        "chain" => {
            (0..nodes).for_each(|_| add(0, &[]));
            1
        }
        "independent" => {
            (0..nodes).for_each(|task| add(task, &[]));
            nodes
        }
        "stencil" => {
            for (x, row) in (0..nodes).map(|task| (task % 16, task / 16 % 2 * 16)) {
                add(16 - row + x, &[row + (x + 15) % 16, row + x, row + (x + 1) % 16]);
            }
            32
        }
        "cholesky" => {
            let side = (1u64..).find(|n| n * (n + 1) * (n + 2) / 6 >= nodes.into())? as u32;
            let tile = |row: u32, column: u32| row * (row + 1) / 2 + column;
            for k in 0..side {
                add(tile(k, k), &[]);
                (k + 1..side).for_each(|row| add(tile(row, k), &[tile(k, k)]));
                for row in k + 1..side {
                    (k + 1..=row).for_each(|column| add(tile(row, column), &[tile(row, k), tile(column, k)]));
                }
            }
            tile(side, 0)
        }
        "random" => {
            let mut state = 42;
            let mut draw = |below: u64| (next(&mut state) % below) as u32;
            for _ in 0..nodes {
                let (write, count) = (draw(64), draw(4));
                add(write, &(0..count).map(|_| draw(64)).collect::<Vec<_>>());
            }
            64
        }
        "tree" => {
            reduce_subtree(0, nodes, add);
            nodes
        }
        "butterfly" => {
            for (x, stage) in (0..nodes).map(|task| (task % 256, task / 256)) {
                let row = stage % 2 * 256;
                add(256 - row + x, &[row + x, row + (x ^ (1 << (stage % 8)))]);
            }
            512
        }
        _ => return None,
    })
}

/// A binary reduction, in the order that a recursive program would declare it.
fn reduce_subtree(root: u32, nodes: u32, add: &mut dyn FnMut(u32, &[u32])) {
    let children: Vec<u32> = (2 * root + 1..nodes).take(2).collect();
    children.iter().for_each(|&child| reduce_subtree(child, nodes, add));
    add(root, &children);
}
