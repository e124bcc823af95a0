//! A pipeline that meets ever new sizes builds nothing, does little, and takes no more memory as it goes on.
//! This is a program of its own, because it counts the allocations of the whole process.

#[path = "suite/support.rs"]
#[allow(dead_code)]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use clflow::{Graph, Runtime};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const SOURCE: &str = "kernel void next(global const uint* in, global uint* out, uint n) {
    uint i = get_global_id(0);
    if (i < n) out[i] = in[i] + 1;
}";
const STAGES: u32 = 10;
const GROUP: usize = 64;
/// A run at a new size takes about 700, with the verifier of a debug build. They stand for the work done.
const MOST_ALLOCATIONS: usize = 1000;

fn files_in(folder: &Path) -> usize {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.map(|path| if path.is_dir() { files_in(&path) } else { 1 }).sum()
}

#[test]
fn ten_thousand_sizes_build_nothing_and_take_bounded_memory() {
    let mut graph = Graph::new();
    // SAFETY: the kernel stays below `n`.
    let program = unsafe { graph.program("main", SOURCE) };
    let n = graph.size("n");
    let x = graph.input::<u32>("x", n);
    let y = (0..STAGES).fold(x, |last, _| {
        let next = graph.buffer::<u32>("", n);
        graph.kernel(program, "next").global(n.round_up(GROUP)).local([GROUP]).args((last, next, n));
        next
    });
    graph.mark_output(y);
    let cache = tempfile::tempdir().unwrap();
    let context = support::context(1);
    context.set_cache_dir(Some(cache.path().into()));
    let mut pipeline = Runtime::builder().devices(context.clone()).build().unwrap().compile(&graph).unwrap();

    let count = support::rounds(10_000) as usize;
    let data = vec![7; count + 1000];
    let mut run = |sizes: &mut dyn Iterator<Item = usize>| {
        for n in sizes {
            pipeline.set(x, &data[..n]).unwrap();
            assert_eq!(pipeline.run().unwrap().traffic.launches, 1, "{n}");
            assert_eq!(pipeline.get(y).unwrap()[n - 1..], [7 + STAGES]);
        }
        let held =
            (context.programs(), context.live_objects(), files_in(cache.path()), pipeline.bytes_per_device());
        (held, LIVE_BYTES.load(Relaxed), ALLOCATIONS.load(Relaxed))
    };
    // The first is a whole number of work-groups, so it needs no test of the bounds.
    let (held, live, allocations) = run(&mut [1024].into_iter().chain((count + 900..count + 1000).rev()));
    let mut sizes: Vec<_> = (1..=count).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut sizes);
    let after = run(&mut sizes.into_iter());

    let each = (after.2 - allocations) / count;
    println!("{count} sizes: from {live} to {} live bytes, with {each} allocations for each", after.1);
    assert_eq!(after.0, held);
    assert!(after.1 < live + (1 << 20), "{live} bytes grew to {}", after.1);
    assert!(each < MOST_ALLOCATIONS, "{each}");
}
