//! `check_accesses` catches each way of breaking a declaration, and passes honest graphs.

use clflow::graph::{Read, Write};
use clflow::run::Breach::{self, *};
use clflow::{Buffer, Graph};

use crate::cli::Folder;
use crate::random::generate::generate;
use crate::support::{rounds, runtime};

const SOURCE: &str = "
    #define KERNEL(name, body) kernel void name(global float* in, global float* out) { \\
        int x = get_global_id(0), y = get_global_id(1), i = 8 * y + x; body; }
    KERNEL(honest, out[i] = in[i] + 1)
    KERNEL(writes_in, out[i] = 1; if (i == 9) in[i] = -1)
    KERNEL(one_more, out[i] = in[i]; if (i == 63) out[64] = 0)
    KERNEL(peeks_before, out[i] = in[i - 1])
    KERNEL(skips, if (i != 20) out[i] = 0)
    KERNEL(adds, out[i] += in[i])
    KERNEL(neighbour, out[i] = in[i ^ 1])
    KERNEL(mirrors, out[63 - i] = i)
    KERNEL(two_rows_down, out[i] = in[min(y + 2, 7) * 8 + x])
";

type Declare = fn(Buffer<f32>, Buffer<f32>) -> (Read<f32>, Write<f32>);

/// Launches a kernel on two buffers of 8 x 8, and returns each buffer, element and breach found.
fn check(kernel: &str, args: Declare) -> Vec<(String, isize, Breach)> {
    let mut graph = Graph::new();
    // SAFETY: it runs only under the checker, whose guards hold the small overruns.
    let program = unsafe { graph.program("main", SOURCE) };
    let (input, out) = (graph.input::<f32>("in", [8, 8]), graph.buffer::<f32>("out", [8, 8]));
    graph.kernel(program, kernel).global([8, 8]).args(args(input, out));
    let ramp: Vec<_> = (0..64u8).map(f32::from).collect();
    let found = runtime(1).check_accesses(&graph, |pipeline| pipeline.set(input, &ramp)).unwrap();
    assert!(found.iter().all(|violation| violation.to_string().starts_with(&format!("node `{kernel}`"))));
    found.into_iter().map(|violation| (violation.buffer, violation.element, violation.breach)).collect()
}

fn one(buffer: &str, element: isize, breach: Breach) -> Vec<(String, isize, Breach)> {
    vec![(buffer.into(), element, breach)]
}

#[test]
fn broken_modes_and_ranges_are_reported_by_buffer_and_element() {
    let plain = |input: Buffer<f32>, out: Buffer<f32>| (input.read(), out.overwrite());
    assert_eq!(check("honest", plain), []);
    assert_eq!(check("writes_in", plain), one("in", 9, WritesReadOnly));
    assert_eq!(check("one_more", plain), one("out", 64, WritesOutsideBuffer));
    assert_eq!(check("peeks_before", plain), one("in", -1, ReadsOutsideBuffer));
    assert_eq!(check("skips", plain), one("out", 20, LeavesGap));
    assert_eq!(check("skips", |input, out| (input.read(), out.write())), []);
    assert!(
        check("adds", plain).iter().any(|(buffer, _, breach)| buffer == "out" && *breach == ReadsOverwritten)
    );
    assert_eq!(
        check("honest", |input, out| (input.read().range(..60), out.overwrite())),
        one("in", 60, ReadsOutsideRange)
    );
    assert_eq!(
        check("honest", |input, out| (input.read(), out.write().range(1..))),
        one("out", 0, WritesOutsideRange)
    );
}

#[test]
fn broken_patterns_are_reported() {
    let breaches = |found: Vec<(String, isize, Breach)>| {
        found.into_iter().map(|(buffer, _, breach)| (buffer, breach)).collect::<Vec<_>>()
    };
    let element = |input: Buffer<f32>, out: Buffer<f32>| (input.read().element(), out.overwrite().element());
    assert_eq!(check("honest", element), []);
    assert_eq!(breaches(check("neighbour", element)), [("in".into(), ReadsOutsidePattern)]);
    assert!(breaches(check("mirrors", element)).contains(&("out".into(), WritesOutsidePattern)));
    assert_eq!(check("two_rows_down", |input, out| (input.read().halo(2), out.overwrite().element())), []);
    let narrow = check("two_rows_down", |input, out| (input.read().halo(1), out.overwrite().element()));
    assert_eq!(breaches(narrow), [("in".into(), ReadsOutsidePattern)]);
}

#[test]
fn honest_random_graphs_pass() {
    let runtime = runtime(2);
    for seed in 0..rounds(8) {
        let case = generate(seed, 2);
        let found = runtime.check_accesses(&case.graph, |pipeline| {
            case.inputs
                .iter()
                .try_for_each(|input| pipeline.set(input.handle, &vec![seed as u32 + 1; input.len()]))
        });
        assert_eq!(found.unwrap(), [], "seed {seed}");
    }
}

#[test]
fn the_command_exits_with_1_and_points_at_the_node() {
    let graph = |mode| {
        format!(
            "programs.main.path = 'kernels.cl'\nbuffers.x = {{ type = 'f32', shape = [4] }}\n\
             [[nodes]]\nkernel = 'add'\nglobal = [4]\nargs = [{{ {mode} = 'x' }}, 1]\n"
        )
    };
    Folder::new(&graph("read_write")).expect(0, "check g.toml --accesses");
    let ended = Folder::new(&graph("overwrite")).expect(1, "check g.toml --accesses");
    assert!(
        ended.err.contains("g.toml:")
            && ended.err.contains("`add` reads the old contents of element 0 of `x`"),
        "{ended:?}"
    );
}
