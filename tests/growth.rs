//! Larger graphs take memory and work in proportion, and small files cannot ask for all memory. This is
//! a program of its own, because it counts the allocations of the whole process.

#[path = "suite/support.rs"]
#[allow(dead_code)]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use clflow::Graph;
use clflow::file::{Array, FileError, Loader};
use clflow::plan::{Machine, Options, Plan};
use parking_lot::{Mutex, MutexGuard};
use tempfile::TempDir;

/// Every byte that was ever allocated. That bounds the memory in use, and stands for the work done.
static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Each test holds this, so that no other allocates meanwhile.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
}

fn allocated_by(work: impl FnOnce()) -> usize {
    let before = ALLOCATED.load(Relaxed);
    work();
    ALLOCATED.load(Relaxed) - before
}

/// Three times the size may take four times the bytes, which allows for logarithms. A square takes nine.
#[track_caller]
fn assert_linear(what: &str, work: impl Fn(usize)) {
    // Graphs this large are not verified in debug builds, which would take quadratic work.
    let [small, large] = [400, 1200].map(|n| allocated_by(|| work(n)));
    assert!(large < 4 * small, "{what}: {small} bytes grew to {large}");
}

const PROGRAM: &str = r#"
programs.main.source = """
kernel void bump(global uint* x, uint i) { x[i] += i; }
kernel void look(global const uint* x) {}
"""
"#;

/// Opens `main`, beside `inner.toml` and a `table.npy` of 0 to 99,999.
fn open(main: &str, inner: &str) -> Result<Graph, FileError> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("main.toml");
    std::fs::write(&path, format!("{PROGRAM}{main}")).unwrap();
    std::fs::write(folder.path().join("inner.toml"), inner).unwrap();
    if inner.contains("table.npy") {
        let table: Vec<u32> = (0..100_000).collect();
        Array::new([table.len()], &table).unwrap().save(folder.path().join("table.npy")).unwrap();
    }
    // SAFETY: the graphs that are run keep to the accesses that they declare.
    unsafe { Loader::new().allow_unregistered().open(&path) }.map(|document| document.into_graph())
}

/// `n` rounds of `body`, over a buffer `x` of two elements for each and a `flag` that is set.
fn rounds(n: usize, tiles: bool, body: &str) -> Graph {
    let tiles = if tiles { ", tiles = ['n']" } else { "" };
    let text = format!(
        "params.n = {n}
         buffers.flag = {{ type = 'u32', data = [1] }}
         buffers.x = {{ type = 'u32', shape = ['2 * n'], output = true{tiles} }}
         nodes = [{{ repeat = 'n', index = 'i', body = [{body}] }}]"
    );
    open(&text, "").unwrap()
}

const BUMP_ODD: &str = "{ kernel = 'bump', global = [1], \
    args = [{ read_write = 'x', range = ['2 * i + 1', '2 * i + 2'] }, '2 * i + 1'] }";
const BUMP_TILE: &str = "{ kernel = 'bump', global = [1], args = [{ read_write = 'x', tile = ['i'] }, 1] }";
const LOOK: &str = "{ kernel = 'look', global = [1], args = [{ read = 'x' }] }";

fn simulate(graph: &Graph, options: Options) {
    let plan = Plan::new(graph, &Machine::with_gpus(1), &options.optimize(false)).unwrap();
    assert!(plan.simulate().seconds > 0.0);
}

#[test]
fn planning_is_linear_in_branches_and_loops_that_each_touch_a_range() {
    let _alone = alone();
    for body in [
        format!("{{ if = 'flag', body = [{BUMP_ODD}] }}"),
        format!("{{ repeat = 2, body = [{BUMP_ODD}, {LOOK}] }}"),
    ] {
        assert_linear(&body, |n| simulate(&rounds(n, false, &body), Options::new()));
    }
}

#[test]
fn running_is_linear_in_branches() {
    let _alone = alone();
    let runtime = support::runtime(1);
    assert_linear("running", |n| {
        let graph = rounds(n, false, &format!("{{ if = 'flag', body = [{BUMP_ODD}] }}"));
        let mut pipeline = runtime.compile(&graph).unwrap();
        pipeline.run().unwrap();
        pipeline.run().unwrap();
        let expected: Vec<_> = (0..2 * n as u32).map(|at| at % 2 * 2 * at).collect();
        assert_eq!(pipeline.get(graph.find::<u32>("x").unwrap()).unwrap(), expected);
    });
}

#[test]
fn planning_is_linear_in_branches_on_a_device_that_holds_half_the_tiles() {
    let _alone = alone();
    let alignment = Machine::with_gpus(1).devices[0].capabilities.sub_buffer_alignment;
    assert_linear("paging", |n| {
        let mut graph = Graph::new();
        // SAFETY: nothing is run.
        let program = unsafe { graph.program("main", "") };
        let flag = graph.data::<u32>("flag", [1], &[1]);
        let x = graph.buffer::<u8>("x", [n * alignment]);
        let tiles = graph.tile(x, [n]);
        for tile in 0..n {
            graph.when(flag, |graph| {
                graph.kernel(program, "touch").global([1]).args((tiles.at([tile]).read_write(),));
            });
        }
        simulate(&graph, Options::new().memory_limit((n / 2 * alignment) as u64));
    });
}

#[test]
fn planning_is_linear_in_uses_of_a_buffer_of_many_tiles() {
    let _alone = alone();
    let fill = "{ fill = { buffer = 'x', value = 1, range = ['2 * i', '2 * i + 2'] } }";
    for body in
        [format!("{fill}, {BUMP_TILE}"), format!("{BUMP_ODD}, {BUMP_TILE}"), format!("{BUMP_TILE}, {LOOK}")]
    {
        assert_linear(&body, |n| simulate(&rounds(n, true, &body), Options::new()));
    }
}

/// Includes `inner` for each of `n` elements of `x`, which it knows as `out`.
fn include_for_each(n: usize, set: &str, inner: &str) -> Graph {
    let main = format!(
        "buffers.x = {{ type = 'u32', shape = [{n}], tiles = [{n}], output = true }}
         [[nodes]]
         repeat = {n}
         index = 'i'
         body = [{{ graph = 'inner.toml', set = {{ {set} }}, bind.out = {{ buffer = 'x', tile = ['i'] }} }}]"
    );
    open(&main, &format!("params.k = 0\nbuffers.out = {{ type = 'u32', shape = [1] }}\n{inner}")).unwrap()
}

fn result(graph: &Graph) -> Vec<u32> {
    let mut pipeline = support::runtime(1).compile(graph).unwrap();
    pipeline.run().unwrap();
    pipeline.get(graph.find::<u32>("x").unwrap()).unwrap().to_vec()
}

#[test]
fn rounds_share_the_tables_of_a_subgraph_that_are_the_same_in_each() {
    let _alone = alone();
    let look_up = "nodes = [{ copy = { from = 'table', to = 'out', range = ['k', 'k + 1'] } }]";
    for (table, set, tables, expected) in [
        ("shape = [9], fill = 7", "", 1, [7, 7, 7, 7]),
        ("data = [5, 6, 7, 8]", "k = 'i'", 1, [5, 6, 7, 8]),
        ("load = 'table.npy'", "k = '10 * i'", 1, [0, 10, 20, 30]),
        ("shape = [9], fill = 'k'", "k = 'i % 2'", 2, [0, 1, 0, 1]),
        ("data = ['k + 4', 'k + 4']", "k = 'i % 2'", 2, [4, 5, 4, 5]),
        ("shape = ['k + 1'], fill = 3", "k = 'i'", 4, [3, 3, 3, 3]),
    ] {
        let graph =
            include_for_each(4, set, &format!("buffers.table = {{ type = 'u32', {table} }}\n{look_up}"));
        assert_eq!((graph.buffers().count() - 1, result(&graph)), (tables, expected.to_vec()), "{table}");
    }

    let inner = format!("buffers.table = {{ load = 'table.npy' }}\n{look_up}");
    let bytes = allocated_by(|| drop(include_for_each(200, "k = 'i'", &inner)));
    assert!(bytes < 50 * 400_000, "200 rounds of a table of 400 kB took {bytes} bytes");
}

#[test]
fn rounds_take_turns_in_the_large_temporaries_of_a_subgraph() {
    let _alone = alone();
    let inner = |temporary: &str| {
        format!(
            "buffers.temporary = {{ type = 'u32', {temporary} }}
             nodes = [
               {{ fill = {{ buffer = 'temporary', value = 'k' }} }},
               {{ copy = {{ from = 'temporary', to = 'out', range = [0, 1] }} }},
             ]"
        )
    };
    for (temporary, copies) in
        [("shape = [4]", 20), ("shape = [1e8]", 8), ("shape = [1e8], output = true", 20)]
    {
        assert_eq!(include_for_each(20, "k = 'i'", &inner(temporary)).buffers().count() - 1, copies);
    }
    // Only a little of this set is used, so it is quick to run.
    let unused = "buffers.large = { type = 'u8', shape = [4e7] }\n";
    let skipped = "nodes = [{ kernel = 'skip', global = [0], args = [{ overwrite = 'large' }] },";
    let program = "programs.main.source = 'kernel void skip(global uchar* x) {}'\n";
    let inner = format!("{program}{unused}{}", inner("shape = [4]").replace("nodes = [", skipped));
    let graph = include_for_each(20, "k = 'i'", &inner);
    assert_eq!(graph.buffers().count() - 1, 2 * 8);
    assert!(result(&graph).into_iter().eq(0..20));
}

#[test]
fn small_files_that_would_fill_memory_are_refused_before_they_do() {
    let _alone = alone();
    let buffers = "params.p = 1
        buffers.y = { type = 'u8', shape = [4] }
        buffers.t = { type = 'u8', shape = [100, 100], tiles = [100, 100] }
        buffers.u = { type = 'u8', shape = [100, 100], tiles = [100, 100] }\n";
    let unrolled =
        |rounds: usize, body: &str| format!("{{ repeat = {rounds}, unroll = true, body = [{body}] }}");
    let many = |rounds: usize, body: &str| format!("nodes = [{}]", unrolled(rounds, body));
    let long = "a".repeat(100_000);
    let ones = vec!["1"; 10_000].join(",");
    let sum = vec!["p"; 250].join("+");
    let named = unrolled(9000, "{ name = 'first', upload = 'y' }");
    let uploads = format!("buffers.y = {{ type = 'u8', shape = [4] }}\n{}", many(5000, "{ upload = 'y' }"));
    let sums = format!("params.p = 1\n{}", many(200, &format!("{{ host = 'f', args = ['{sum}'] }}")));

    let cases = [
        (many(500, "{ fill = { buffer = 't', value = 1 } }"), ""),
        (many(500, "{ swap = ['t', 'u'] }"), ""),
        (many(500, "{ if = 'y', body = [{ copy = { from = 't', to = 'u' } }] }"), ""),
        (many(9000, "{ host = 'f', args = [{ read = 't' }] }"), ""),
        ("buffers.z = { type = 'u8', shape = [1e8, 2, 2, 2], tiles = [1, 2, 2, 2] }".into(), ""),
        (
            format!(
                "nodes = [{named}, {{ after = 'first', group = [{}] }}]",
                unrolled(9000, "{ upload = 'y' }")
            ),
            "",
        ),
        (
            format!(
                "buffers.{long} = {{ type = 'u8', shape = [9000], tiles = [9000] }}
                 nodes = [{{ fill = {{ buffer = '{long}', value = 1 }} }}]"
            ),
            "",
        ),
        (many(100_000, &format!("{{ name = '{long}', upload = 'y' }}")), ""),
        (many(100_000, &format!("{{ uses = '{long}', upload = 'y' }}")), ""),
        (many(100_000, &format!("{{ host = '{long}' }}")), ""),
        (many(100_000, &format!("{{ kernel = '{long}', global = [1] }}")), ""),
        (many(100_000, &format!("{{ repeat = 2, index = '{long}', body = [] }}")), ""),
        (many(100_000, &format!("{{ kernel = 'k', global = [{ones}] }}")), ""),
        (many(100_000, &format!("{{ kernel = 'k', global = [1], args = [[{ones}]] }}")), ""),
        (many(100_000, &format!("{{ kernel = 'k', global = [1], args = [{{ bytes = [{ones}] }}] }}")), ""),
        (format!("nodes = [{{ name = '{long}', graph = 'inner.toml' }}]"), &uploads),
        (format!("nodes = [{{ graph = 'inner.toml', set.p = '{sum}' }}]"), &sums),
    ];
    for (main, inner) in cases {
        let bytes = allocated_by(|| match open(&format!("{buffers}{main}"), inner) {
            Ok(_) => panic!("this was accepted: {main:.200}"),
            Err(error) => assert!(error.message().contains("the limit of"), "{:.400}", error.to_string()),
        });
        assert!(bytes < 100 << 20, "{bytes} bytes went on {main:.200}");
    }
}

#[test]
fn planning_a_graph_of_host_functions_copies_none_of_its_nodes() {
    let _alone = alone();
    let machine = Machine::with_gpus(1);
    let [few, many] = [10, 100_000].map(|nodes| {
        let mut graph = Graph::new();
        let x = graph.buffer::<u32>("x", [1]);
        for _ in 0..nodes {
            graph.host("", x.read_write(), |_| Ok(()));
        }
        allocated_by(|| drop(Plan::new(&graph, &machine, &Options::new()).unwrap()))
    });
    // The test harness may allocate a little meanwhile.
    assert!(many < few + 100_000, "{few} bytes grew to {many}");
}
