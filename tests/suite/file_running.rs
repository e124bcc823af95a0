//! A loaded graph runs from Rust, with its caller's functions and every kind of argument.

use clflow::file::{self, Format, Loader};
use clflow::graph::{Read, Write};
use clflow::{Graph, Param};
use tempfile::TempDir;

use crate::file_loading::open;
use crate::support::{Log, runtime};

const GRAPH: &str = r#"
params = { n = 2, gain = 1, twice = "2 * gain" }

programs.main.source = """
typedef struct { uchar a, b; } Pair;
kernel void gather(read_only image2d_t picture, sampler_t how, float4 weights, int2 plain, Pair pair,
                   local float *scratch, float gain, global float *out) {
    scratch[0] = read_imagef(picture, how, (int2)(5, 0)).x;
    out[0] = gain * scratch[0];
    out[1] = weights.w + plain.y + pair.b;
}
"""

images.picture = { format = "r/f32", size = [2, 1], data = [3, 7] }
samplers.edge = { addressing = "clamp_to_edge", filter = "nearest" }
buffers.parts = { type = "f32", shape = ["n"] }
buffers.total = { type = "f32", shape = [1], output = true }

[[nodes]]
kernel = "gather"
global = [1]
args = [{ read = "picture" }, { sampler = "edge" }, { f32 = [1, 2, 3, 400] }, [10, 20], { bytes = [1, 2] },
        { local = 4 }, "twice", { overwrite = "parts" }]

[[nodes]]
host = "sum"
args = [{ read = "parts" }, "n * 1000", "total"]
on_complete = "note"
"#;

#[test]
fn a_file_and_its_saved_copy_run_alike_and_their_params_change_between_runs() {
    let log = Log::default();
    let loader = Loader::new().callback("note", log.callback()).host("sum", |call| {
        let (values, start, total) = call.typed::<(Read<f32>, Param<f32>, Write<f32>)>()?;
        total[0] = start + values.iter().sum::<f32>();
        Ok(())
    });
    let totals = |graph: &Graph| {
        let mut pipeline = runtime(1).compile(graph).unwrap();
        [1.0f32, 3.0].map(|gain| {
            pipeline.set_param(graph.find_param("gain").unwrap(), gain).unwrap();
            pipeline.run().unwrap();
            pipeline.get(graph.find::<f32>("total").unwrap()).unwrap()[0]
        })
    };
    // SAFETY: one work item writes the two elements of `parts`.
    let graph = unsafe { loader.open((GRAPH, Format::Toml)) }.unwrap().into_graph();
    assert_eq!(totals(&graph), [2436.0, 2464.0]);
    assert_eq!(log.take(), ["sum: done", "sum: done"]);

    let folder = TempDir::new().unwrap();
    file::save(&graph, folder.path().join("copy.json")).unwrap();
    assert_eq!(totals(open(loader, &folder.path().join("copy.json")).unwrap().graph()), [2436.0, 2464.0]);

    let fixed = runtime(1).compile(&graph).unwrap().set_param(graph.find_param("n").unwrap(), 3u32);
    assert!(fixed.unwrap_err().to_string().contains("when loading"));
}
