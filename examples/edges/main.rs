//! Finds the edges in a photo: `cargo run --example edges -- [--load PHOTO.png] [--save EDGES.png]`.
//!
//! This is `graph.toml` in Rust, except that a host node picks the threshold.

use std::error::Error;
use std::process::ExitCode;

use clflow::file::Array;
use clflow::{Graph, Runtime};

/// At most this share of the pixels become edges.
const SHARE: f32 = 0.1;

fn detect(photo_path: &str, edges_path: &str) -> Result<(), Box<dyn Error>> {
    let &[h, w, ..] = Array::load(photo_path)?.shape() else { return Err("a photo has two axes".into()) };

    let mut graph = Graph::new();
    // SAFETY: each kernel stays within its buffers.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    let photo = graph.input::<u8>("photo", [h, w]);
    let [soft, gx, gy] = ["soft", "gx", "gy"].map(|name| graph.buffer::<f32>(name, [h, w]));
    let strength = graph.buffer::<u8>("strength", [h, w]);
    let counts = graph.buffer::<u32>("counts", [256]);
    let level = graph.output::<u8>("level", [1]);
    let edges = graph.output::<u8>("edges", [h, w]);

    graph.kernel(program, "blur").global([w, h]).args((photo, soft, w, h));
    for (name, slope, direction) in [("gradient_x", gx, (1, 0)), ("gradient_y", gy, (0, 1))] {
        graph.kernel(program, "gradient").name(name).global([w, h]).args((soft, slope, direction, w, h));
    }
    graph.kernel(program, "magnitude").global([w * h]).args((gx, gy, strength));
    graph.fill(counts, 0);
    graph.kernel(program, "histogram").global([w * h]).args((strength, counts));
    graph.host("choose_level", (counts.read(), level.overwrite()), move |(counts, level)| {
        let above = |level: u8| counts[usize::from(level) + 1..].iter().sum::<u32>();
        level[0] = (0..255).find(|&level| above(level) as f32 <= SHARE * (w * h) as f32).unwrap_or(255);
        Ok(())
    });
    (graph.kernel(program, "threshold").global([w * h]))
        .args((strength, level, edges))
        .on_complete(|done| println!("{} on {}: {}", done.node, done.device, done.status));

    let mut pipeline = Runtime::new()?.compile(&graph)?;
    // Loading for the buffer turns a colour photo grey.
    pipeline.set_bytes(photo.id(), Array::load_for(graph.buffer_info("photo")?, photo_path)?.bytes())?;
    pipeline.run()?;

    Array::new([h, w], pipeline.get(edges)?).ok_or("the shape is the buffer's")?.save(edges_path)?;
    println!("wrote {edges_path}: {w} x {h}, edges above strength {}", pipeline.get(level)?[0]);
    Ok(())
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut photo = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/edges/scene.png").to_owned();
    let mut edges = "edges.png".to_owned();
    let mut args = std::env::args().skip(1);
    while let Some(option) = args.next() {
        match (option.as_str(), args.next()) {
            ("--load", Some(path)) => photo = path.trim_start_matches("photo=").to_owned(),
            ("--save", Some(path)) => edges = path.trim_start_matches("edges=").to_owned(),
            _ => return Err("usage: edges [--load PHOTO.png] [--save EDGES.png]".into()),
        }
    }
    detect(&photo, &edges)
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
