//! How time and memory grow with the size of a host graph.
//!
//! ```text
//! cargo bench --bench growth -- [MOST_NODES [SHAPE]]
//! ```
//!
//! For each shape and each tenfold size up to a million nodes, it prints the nanoseconds a node of
//! each step, and how many times as long the step took as at the size before; 10 is linear. `bytes`
//! is the heap that the graph and its pipeline hold after its runs, for each node. Each time is the
//! best of three, except those to load and draw a million nodes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::error::Error;
use std::fmt::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clflow::file::{Format, Loader};
use clflow::{Graph, Runtime};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        LIVE_BYTES.fetch_add(size.wrapping_sub(layout.size()), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.realloc(start, layout, size) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(start, layout) }
    }
}

/// A range of the buffer with this index.
type Part = (usize, Range<usize>);

struct Shape {
    name: &'static str,
    /// The number of buffers and the length of each, given the number of nodes.
    buffers: fn(usize) -> (usize, usize),
    /// What a node writes and what it reads, given its index and the number of nodes.
    node: fn(usize, usize) -> (Part, Vec<Part>),
}

const SHAPES: [Shape; 5] = [
    Shape { name: "chain", buffers: |_| (1, 1), node: |_, _| ((0, 0..1), vec![]) },
    Shape { name: "independent", buffers: |nodes| (nodes, 1), node: |index, _| ((index, 0..1), vec![]) },
    Shape {
        name: "stencil",
        buffers: |_| (32, 1),
        node: |index, _| {
            let (x, row) = (index % 16, index / 16 % 2 * 16);
            ((16 - row + x, 0..1), (15..18).map(|step| (row + (x + step) % 16, 0..1)).collect())
        },
    },
    // Half of the nodes read all of a buffer, and then each of the others writes one element of it.
    Shape {
        name: "readers, writers",
        buffers: |nodes| (2, nodes / 2),
        node: |index, nodes| match index.checked_sub(nodes / 2) {
            None => ((1, index..index + 1), vec![(0, 0..nodes / 2)]),
            Some(index) => ((0, index..index + 1), vec![]),
        },
    },
    // Ten sweeps over distinct ranges of one buffer, each of which reads the next range.
    Shape {
        name: "ranges",
        buffers: |nodes| (1, nodes / 10 * 3 + 3),
        node: |index, nodes| {
            let start = index % (nodes / 10) * 3;
            ((0, start..start + 3), vec![(0, start + 3..start + 6)])
        },
    },
];

const STEPS: [&str; 8] = ["load JSON", "load TOML", "declare", "plan", "first run", "replay", "draw", "drop"];

impl Shape {
    fn text(&self, nodes: usize, format: Format) -> Result<String> {
        let (buffers, len) = (self.buffers)(nodes);
        let is_json = format == Format::Json;
        // Every key below is followed by `=`, and nothing else is.
        let mut text = String::from(if is_json { "{\"buffers\"={" } else { "[buffers]\n" });
        for buffer in 0..buffers {
            let separator = if is_json && buffer > 0 { "," } else { "" };
            writeln!(text, r#"{separator}"b{buffer}"={{"type"="u32","shape"=[{len}]}}"#)?;
        }
        text += if is_json { "},\"nodes\"=[" } else { "" };
        for index in 0..nodes {
            let (write, reads) = (self.node)(index, nodes);
            let access = |mode: &str, (buffer, Range { start, end }): Part| match end - start == len {
                true => format!(r#"{{"{mode}"="b{buffer}"}}"#),
                false => format!(r#"{{"{mode}"="b{buffer}","range"=[{start},{end}]}}"#),
            };
            let reads = reads.into_iter().map(|read| access("read", read));
            let args = [access("write", write)].into_iter().chain(reads).collect::<Vec<_>>().join(",");
            match (is_json, if index > 0 { "," } else { "" }) {
                (true, separator) => writeln!(text, r#"{separator}{{"host"="step","args"=[{args}]}}"#)?,
                (false, _) => writeln!(text, "[[nodes]]\nhost=\"step\"\nargs=[{args}]")?,
            }
        }
        Ok(if is_json { text.replace('=', ":") + "]}" } else { text })
    }

    fn declare(&self, nodes: usize) -> Graph {
        let (mut graph, (buffers, len)) = (Graph::new(), (self.buffers)(nodes));
        let buffers: Vec<_> =
            (0..buffers).map(|index| graph.buffer::<u32>(&format!("b{index}"), [len])).collect();
        for ((buffer, range), reads) in (0..nodes).map(|index| (self.node)(index, nodes)) {
            let reads: Vec<_> =
                reads.into_iter().map(|(read, range)| buffers[read].read().range(range)).collect();
            graph.host("step", (buffers[buffer].write().range(range), reads), |(target, sources)| {
                target[0] = sources.iter().fold(1, |sum, source| source[0].wrapping_add(sum));
                Ok(())
            });
        }
        graph
    }

    /// The time of each of [`STEPS`], and the bytes held. With `quick`, nothing is loaded or drawn.
    fn measure(&self, runtime: &Runtime, nodes: usize, quick: bool) -> Result<(Vec<Duration>, usize)> {
        let mut times = if quick { vec![Duration::MAX; 2] } else { Vec::new() };
        for format in [Format::Json, Format::Toml].into_iter().filter(|_| !quick) {
            let (text, loader) = (self.text(nodes, format)?, Loader::new().host("step", |_| Ok(())));
            // SAFETY: the graph has no kernels.
            timed(&mut times, || unsafe { loader.open((&*text, format)) })?;
        }
        let before = LIVE_BYTES.load(Relaxed);
        let graph = timed(&mut times, || self.declare(nodes));
        let mut pipeline = timed(&mut times, || runtime.compile(&graph))?;
        timed(&mut times, || pipeline.run())?;
        // The first few replays try out ways to run.
        let replays: clflow::Result<Vec<_>> = (0..5).map(|_| Ok(pipeline.run()?.seconds)).collect();
        times.push(Duration::from_secs_f64(replays?.into_iter().fold(f64::MAX, f64::min)));
        let bytes = LIVE_BYTES.load(Relaxed) - before;
        if quick {
            times.push(Duration::MAX);
        } else {
            timed(&mut times, || clflow::view::graph_dot(pipeline.plan()));
        }
        timed(&mut times, || drop((graph, pipeline)));
        Ok((times, bytes))
    }
}

fn timed<T>(times: &mut Vec<Duration>, step: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = step();
    times.push(start.elapsed());
    result
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let (most, only) = (arguments.next().map_or(Ok(1_000_000), |most| most.parse())?, arguments.next());
    let runtime = Runtime::new()?;
    println!("| shape | nodes | {} | bytes |\n{}|", STEPS.join(" | "), "| --- ".repeat(STEPS.len() + 3));
    for shape in SHAPES.iter().filter(|shape| only.as_ref().is_none_or(|only| only == shape.name)) {
        let mut smaller: Option<Vec<Duration>> = None;
        for nodes in std::iter::successors(Some(10_000), |nodes| Some(nodes * 10)).take_while(|&n| n <= most)
        {
            let (mut best, bytes) = shape.measure(&runtime, nodes, false)?;
            for _ in 0..2 {
                let (times, _) = shape.measure(&runtime, nodes, nodes >= 1_000_000)?;
                best.iter_mut().zip(times).for_each(|(best, time)| *best = time.min(*best));
            }
            print!("| {} | {nodes} |", shape.name);
            for (step, time) in best.iter().enumerate() {
                let growth = smaller.as_ref().map(|smaller| time.div_duration_f64(smaller[step]));
                let growth = growth.map_or(String::new(), |growth| format!(" ({growth:.1}x)"));
                print!(" {:.0}{growth} |", time.as_secs_f64() * 1e9 / nodes as f64);
            }
            println!(" {} |", bytes / nodes);
            smaller = Some(best);
        }
    }
    Ok(())
}
