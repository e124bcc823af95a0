//! The bare work that the command is compared with.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{BufReader, BufWriter, Read};

use clflow::{Graph, Runtime};

use crate::Result;
use crate::inputs::KERNEL;

pub fn main(work: &[&str]) -> Result {
    match *work {
        ["nothing"] => {}
        ["read", file] => drop(black_box(fs::read(file)?)),
        ["skim", file] => {
            let (mut file, mut part) = (File::open(file)?, vec![0; 256 << 10]);
            while file.read(&mut part)? > 0 {}
        }
        ["copy", file] => fs::write("out.npy", fs::read(file)?)?,
        ["decode", file] => drop(black_box(decode(file)?)),
        ["recode", file] => {
            let (frame, samples) = decode(file)?;
            let mut encoder =
                png::Encoder::new(BufWriter::new(File::create("out.png")?), frame.width, frame.height);
            encoder.set_color(frame.color_type);
            encoder.set_compression(png::Compression::Fast);
            encoder.write_header()?.write_image_data(&samples)?;
        }
        [memory @ ("pinned" | "pageable"), file] => scale(file, memory == "pinned")?,
        ["declare", nodes] => {
            let mut graph = Graph::new();
            let buffers: Vec<_> =
                (0..=nodes.parse()?).map(|at: usize| graph.buffer::<u32>(&format!("b{at}"), [4])).collect();
            buffers.windows(2).for_each(|pair| _ = graph.copy(pair[0], pair[1]));
            Runtime::new()?.compile(&graph)?.run()?;
        }
        _ => return Err(format!("there is no limit called {work:?}").into()),
    }
    Ok(())
}

fn decode(file: &str) -> Result<(png::OutputInfo, Vec<u8>)> {
    let mut reader = png::Decoder::new(BufReader::new(File::open(file)?)).read_info()?;
    let mut samples = vec![0; reader.output_buffer_size().ok_or("it is too large")?];
    Ok((reader.next_frame(&mut samples)?, samples))
}

/// The graph of `scale.toml` through the API, with no copy that the API can avoid.
fn scale(file: &str, pinned: bool) -> Result {
    let (mut graph, mut file) = (Graph::new(), File::open(file)?);
    let len = file.metadata()?.len() as usize / 4;
    // SAFETY: each work item has an element of each buffer.
    let program = unsafe { graph.program("main", KERNEL) };
    let (x, y) = (graph.input::<f32>("x", [len]), graph.output::<f32>("y", [len]));
    graph.kernel(program, "scale").global([len]).args((x.read(), y.overwrite()));
    let (mut pipeline, mut read) = (Runtime::builder().pin_memory(pinned).build()?.compile(&graph)?, Ok(()));
    pipeline.set_with(x, |x| read = file.read_exact(bytemuck::cast_slice_mut(x)))?;
    read?;
    pipeline.run()?;
    Ok(fs::write("out.npy", bytemuck::cast_slice(pipeline.get(y)?))?)
}
