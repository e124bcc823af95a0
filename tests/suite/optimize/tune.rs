//! Tuning may launch a kernel another way, and changes no bit of any result.

use clflow::run::Tuning;
use clflow::{Graph, Options, Pipeline};

use super::floats;
use crate::support::builder;

const SIDE: usize = 96;

const KERNELS: &str = "
    kernel void product(global float* a, global float* b, global float* c, int n, float gain) {
        int row = get_global_id(0), column = get_global_id(1);
        for (int k = 0; k < n; k++) c[row * n + column] += a[row * n + k] * b[k * n + column] / gain;
    }
    kernel void gather(global float* a, global float* b, global float* c, int n, float gain) {
        c[get_global_id(0)] = a[(int)b[get_global_id(0)]];
    }
    kernel void count(global float* a, global float* b, global float* c, int n, float gain) {
        atomic_or((global int*)c + (int)b[get_global_id(0)], 1);
    }
    kernel void rows(global float* a, global float* b, global float* c, int n, float gain) {
        global float* row[1] = {a + (int)b[0]};
        c[get_global_id(0)] = row[0][0];
    }
    kernel void halve(global float* a, global float* b, global float* c, int n, float gain) {
        while (c[get_global_id(0)] > gain) c[get_global_id(0)] /= 2;
    }";

fn outputs(graph: &Graph, pipeline: &mut Pipeline) -> Vec<Vec<u8>> {
    pipeline.run().unwrap();
    let outputs = graph.buffers().filter(|buffer| buffer.is_output());
    outputs.map(|buffer| pipeline.get_bytes(buffer.id()).unwrap().to_vec()).collect()
}

/// Launches a kernel with a gain that is then changed, and again with its first buffer as its second too.
fn tune(kernel: &str, global: &[usize]) -> Vec<Tuning> {
    let mut graph = Graph::new();
    // SAFETY: each kernel stays within buffers of `SIDE` squared elements, whose values are below that.
    let program = unsafe { graph.program("main", KERNELS) };
    let [a, b, c] = ["a", "b", "c"].map(|name| floats(&mut graph, name, &[SIDE, SIDE]));
    graph.mark_output(c);
    let gain = graph.param("gain", 3.0_f32);
    for second in [b, a] {
        graph.kernel(program, kernel).global(global).args((a, second, c, SIDE as i32, gain));
    }
    let compile =
        |optimize| builder(1).options(Options::new().optimize(optimize)).build().unwrap().compile(&graph);
    let (mut plain, mut tuned) = (compile(false).unwrap(), compile(true).unwrap());
    assert_eq!(outputs(&graph, &mut tuned), outputs(&graph, &mut plain));
    let report = tuned.tune().unwrap();
    assert_eq!(plain.tune().unwrap(), []);
    for pipeline in [&mut plain, &mut tuned] {
        pipeline.set_param(gain, 0.7).unwrap();
    }
    let mut instance = tuned.instance().unwrap();
    assert_eq!(outputs(&graph, &mut tuned), outputs(&graph, &mut plain));
    assert_eq!(outputs(&graph, &mut instance), outputs(&graph, &mut plain.instance().unwrap()));
    report
}

#[test]
fn a_tuned_kernel_keeps_its_buffers_its_params_and_its_bits() {
    let [tuning] = &tune("product", &[SIDE, SIDE])[..] else { panic!("it has one kernel") };
    assert!(tuning.speedup >= 1.0 && !tuning.description.contains("not tuned"), "{tuning:?}");
}

#[test]
fn a_kernel_that_random_data_could_lead_astray_is_not_tried() {
    const DEPENDS: &str = "depend on its data";
    for (kernel, why) in
        [("gather", "stay within its buffers"), ("halve", DEPENDS), ("count", DEPENDS), ("rows", DEPENDS)]
    {
        let report = tune(kernel, &[SIDE * SIDE]);
        assert!(report.iter().all(|tuning| tuning.description.contains(why)), "{report:?}");
    }
}
