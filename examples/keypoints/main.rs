//! Corners on a pyramid, from `graph.toml`. One pipeline takes photos of any size, and only the points
//! that it finds come back: `cargo run --release --example keypoints -- [PHOTO.png ..]`.

mod reference;

use std::error::Error;
use std::path::Path;

use clflow::file::{Array, Loader};
use clflow::{Graph, Pipeline, Runtime};

/// The default photo.
pub const SCENE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/edges/scene.png");
const GRAPH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/keypoints/graph.toml");

/// How many levels the pyramid has.
pub const LEVELS: usize = 4;
/// A corner must be stronger than this.
pub const THRESHOLD: i32 = 200;

/// A corner.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Keypoint {
    /// Its x, y, level and strength.
    pub point: [i32; 4],
    /// What the photo looks like around it.
    pub descriptor: u64,
}

/// Loads the graph file.
pub fn declare() -> Result<Graph, Box<dyn Error>> {
    let loader = Loader::new().set("levels", LEVELS).set("threshold", THRESHOLD);
    // SAFETY: each kernel stays within its buffers, and `points` has room for as many as there can be.
    Ok(unsafe { loader.open(Path::new(GRAPH)) }?.graph().clone())
}

/// The rows of the two outputs, which come in any order, as an ascending list.
pub fn sorted(points: &[i32], descriptors: &[u64]) -> Vec<Keypoint> {
    let rows = points.as_chunks().0.iter().zip(descriptors);
    let mut found: Vec<_> = rows.map(|(&point, &descriptor)| Keypoint { point, descriptor }).collect();
    found.sort();
    found
}

/// The grey pixels of a photo, with its width and height.
pub fn grey(path: &str) -> Result<(Vec<u8>, usize, usize), Box<dyn Error>> {
    let &[h, w, ..] = Array::load(path)?.shape() else { return Err("a photo has two axes".into()) };
    // Loading for a buffer of two axes turns a colour photo grey.
    let mut graph = Graph::new();
    graph.input::<u8>("photo", [h, w]);
    Ok((Array::load_for(graph.buffer_info("photo")?, path)?.into_bytes(), w, h))
}

/// Finds the corners in one grey photo, checks them, and returns how many there are.
pub fn detect(
    graph: &Graph,
    pipeline: &mut Pipeline,
    pixels: &[u8],
    w: usize,
    h: usize,
) -> Result<usize, Box<dyn Error>> {
    pipeline.set_bytes_shaped(graph.buffer_info("photo")?.id(), &[h, w], pixels)?;
    let bytes = pipeline.run()?.traffic.bytes_to_host;
    let found = sorted(pipeline.get(graph.find("points")?)?, pipeline.get(graph.find("descriptors")?)?);

    assert!(found == reference::keypoints(pixels, w, h, LEVELS, THRESHOLD), "one thread finds other points");
    println!("{w} x {h}: {} points, for which {bytes} bytes came to the host", found.len());
    Ok(found.len())
}

fn main() -> Result<(), String> {
    let mut paths: Vec<_> = std::env::args().skip(1).collect();
    if paths.is_empty() {
        paths.push(SCENE.into());
    }
    let detect_all = || {
        let graph = declare()?;
        let mut pipeline = Runtime::new()?.compile(&graph)?;
        for path in &paths {
            let (pixels, w, h) = grey(path)?;
            detect(&graph, &mut pipeline, &pixels, w, h)?;
        }
        Ok(())
    };
    detect_all().map_err(|error: Box<dyn Error>| error.to_string())
}
