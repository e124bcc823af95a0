//! Canny's edge detector, whose hysteresis loops until nothing changes:
//! `cargo run --release --example canny -- [PHOTO.png [EDGES.png]]`.

mod reference;

use std::error::Error;

use clflow::file::Array;
use clflow::{Buffer, Graph, Runtime};

/// A ridge this steep is an edge if it touches one; and a ridge this steep is one anyway.
pub const THRESHOLDS: (i32, i32) = (30, 120);
/// The default photo.
pub const SCENE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/edges/scene.png");

/// Returns the graph, its photo and its edges.
pub fn declare(w: usize, h: usize) -> (Graph, Buffer<u8>, Buffer<u8>) {
    let mut graph = Graph::new();
    // SAFETY: each kernel stays within its buffers.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let (photo, edges) = (graph.input("photo", [h, w]), graph.output("edges", [h, w]));
    let [soft, line, marks, grown] =
        ["soft", "line", "marks", "grown"].map(|name| graph.buffer::<u8>(name, [h, w]));
    let size = graph.buffer::<u16>("size", [h, w]);
    let changed = graph.buffer::<i32>("changed", [1]);

    graph.kernel(program, "blur").global([w, h]).args((photo, soft, w, h));
    graph.kernel(program, "gradient").global([w, h]).args((soft, size, line, w, h));
    graph.kernel(program, "thin").global([w, h]).args((size, line, marks, THRESHOLDS, w, h));
    graph.fill(changed, 1);
    graph.repeat_while(changed, w * h, |graph, _| {
        graph.fill(changed, 0);
        graph.kernel(program, "grow").global([w, h]).args((marks, grown, changed, w, h));
        graph.swap(marks, grown);
    });
    graph.kernel(program, "keep_strong").global([w * h]).args((marks, edges));
    (graph, photo, edges)
}

/// Finds the edges in one photo, and checks them.
pub fn run(runtime: &Runtime, path: &str) -> Result<Array, Box<dyn Error>> {
    let &[h, w, ..] = Array::load(path)?.shape() else { return Err("a photo has two axes".into()) };
    let (graph, photo, edges) = declare(w, h);
    // Loading for the buffer turns a colour photo grey.
    let pixels = Array::load_for(graph.buffer_info("photo")?, path)?.into_bytes();

    let mut pipeline = runtime.compile(&graph)?;
    pipeline.set(photo, &pixels)?;
    let stats = pipeline.run()?;
    let edges = pipeline.get(edges)?;

    assert!(edges == reference::canny(&pixels, w, h, THRESHOLDS), "a flood fill finds other edges");
    let count = edges.iter().filter(|&&pixel| pixel != 0).count();
    println!("{w} x {h}: {count} pixels are edges, after {} launches", stats.traffic.launches);
    Ok(Array::new([h, w], edges).ok_or("the shape is the buffer's")?)
}

fn main() -> Result<(), String> {
    let argument = |nth, default: &str| std::env::args().nth(nth).unwrap_or(default.into());
    let detect = || Ok(run(&Runtime::new()?, &argument(1, SCENE))?.save(argument(2, "canny.png"))?);
    detect().map_err(|error: Box<dyn Error>| error.to_string())
}
