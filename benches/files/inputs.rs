//! Makes the benchmark's files, each by its name.

use std::fs::File;
use std::io::{BufWriter, Write};

use clflow::file::Array;

use crate::Result;

pub const KERNEL: &str = "kernel void scale(global const float* x, global float* y) { \
    y[get_global_id(0)] = 2 * x[get_global_id(0)]; }";
const WIDTH: usize = 16384;

/// The rows of `f32`s in so many MiB.
pub fn height(mib: usize) -> usize {
    (mib << 20) / 4 / WIDTH
}

pub fn make(name: &str, mib: usize, nodes: usize) -> Result {
    let (mut out, shape) = (BufWriter::new(File::create(name)?), [height(mib), WIDTH]);
    let buffer = |rest: &str| format!("buffers.x = {{ output = true, {rest} }}");
    let float = |at: i32| (at as f32).to_le_bytes();
    match name {
        "hold.toml" => write!(out, "{}", buffer("type = 'f32', shape = ['h', 'w']"))?,
        "integers.toml" => write!(out, "{}", buffer("type = 'i32'"))?,
        "tiles.toml" => write!(out, "{}", buffer("type = 'f32', tiles = [8, 8]"))?,
        "colour.toml" => write!(out, "{}", buffer("type = 'u8'"))?,
        "scale.toml" => write!(
            out,
            "programs.main.source = '{KERNEL}'
             buffers.x = {{ type = 'f32', shape = ['h', 'w'] }}
             buffers.y = {{ type = 'f32', shape = ['h', 'w'], save = 'out.npy' }}
             [[nodes]]
             kernel = 'scale'
             global = ['h * w']
             args = [{{ read = 'x', pattern = 'element' }}, {{ overwrite = 'y', pattern = 'element' }}]"
        )?,
        "tiny.npy" => npy(&mut out, "<f4", "False", [32, 32], float)?,
        "tiny.bin" => rows(&mut out, [32, 32], float)?,
        "f32.bin" => rows(&mut out, shape, float)?,
        "f32.npy" => npy(&mut out, "<f4", "False", shape, float)?,
        "fortran.npy" => npy(&mut out, "<f4", "True", shape, float)?,
        "swapped.npy" => npy(&mut out, ">f4", "False", shape, |at| (at as f32).to_be_bytes())?,
        "i32.npy" => npy(&mut out, "<i4", "False", shape, i32::to_le_bytes)?,
        "f64.npy" => npy(&mut out, "<f8", "False", [shape[0] / 2, WIDTH], |at| f64::from(at).to_le_bytes())?,
        "rgb.png" => {
            let (shape, mut noise) = ([shape[0] / 2, WIDTH / 2, 3], fastrand::Rng::with_seed(1));
            let samples = (0..shape.iter().product()).map(|at: usize| (at / 97 % 200) as u8 + noise.u8(..8));
            Array::new(shape, &Vec::from_iter(samples)).ok_or("the shape is wrong")?.save(name)?;
        }
        "nodes.toml" | "nodes.json" => graph(&mut out, nodes, name.ends_with("json"))?,
        _ => return Err(format!("there is no input called {name}").into()),
    }
    Ok(out.flush()?)
}

fn npy<const N: usize>(
    out: &mut impl Write,
    descr: &str,
    fortran: &str,
    [height, width]: [usize; 2],
    element: impl Fn(i32) -> [u8; N],
) -> Result {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({height}, {width})}}");
    out.write_all(b"\x93NUMPY\x01\x00\x76\x00")?;
    writeln!(out, "{header:117}")?;
    rows(out, [height, width], element)
}

fn rows<const N: usize>(
    out: &mut impl Write,
    [height, width]: [usize; 2],
    element: impl Fn(i32) -> [u8; N],
) -> Result {
    let row: Vec<_> = (0..width as i32).flat_map(element).collect();
    Ok((0..height).try_for_each(|_| out.write_all(&row))?)
}

/// A chain of copies, with a buffer for each.
fn graph(out: &mut impl Write, nodes: usize, json: bool) -> Result {
    let (is, between) = if json { (':', ",") } else { ('=', "\n") };
    write!(out, "{}", if json { "{\"buffers\":{" } else { "[buffers]\n" })?;
    for at in 0..=nodes {
        write!(out, r#"{}"b{at}"{is}{{"type"{is}"u32","shape"{is}[4]}}"#, if at > 0 { between } else { "" })?;
    }
    write!(out, "{}", if json { "},\"nodes\":[" } else { "\n" })?;
    for at in 0..nodes {
        let name = [(0, "first"), (nodes - 1, "last")].into_iter().find(|&(named, _)| named == at);
        let name = name.map_or(String::new(), |(_, name)| format!(r#""name"{is}"{name}"{between}"#));
        let keys = format!(r#"{name}"copy"{is}{{"from"{is}"b{at}","to"{is}"b{}"}}"#, at + 1);
        match json {
            true => writeln!(out, "{}{{{keys}}}", if at > 0 { "," } else { "" })?,
            false => writeln!(out, "[[nodes]]\n{keys}")?,
        }
    }
    Ok(write!(out, "{}", if json { "]}" } else { "" })?)
}
