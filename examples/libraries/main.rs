//! Runs CLBlast and clFFT between kernels, inside a loop, for signals of two lengths. Checks the results.
//!
//! Running it needs both: `apt install libclblast-dev libclfft-dev`.

mod clblast;
mod clfft;
mod load;

use clflow::Runtime;
use clflow::file::{Format, Loader};
use clflow::graph::HostError;

const MIXER: [[f32; 3]; 3] = [[0.5, 0.5, 0.0], [0.0, 1.0, -0.5], [0.25, 0.0, 0.5]];
const ROUNDS: u32 = 3;
const TOLERANCE: f32 = 1e-3;

pub(crate) fn main() -> Result<(), HostError> {
    let (blas, fft) = (clblast::Blas::load()?, clfft::Fft::load()?);
    let loader = Loader::new().set("rounds", ROUNDS);
    let loader =
        loader.foreign("gemm", move |call| blas.gemm(call)).foreign("fft", move |call| fft.rows(call));
    // SAFETY: each launch has one work item for each element of its buffers.
    let graph = unsafe { loader.open((include_str!("graph.toml"), Format::Toml)) }?.into_graph();
    let (mixer, signals) = (graph.find::<f32>("mixer")?, graph.find::<f32>("signals")?);

    let mut pipeline = Runtime::new()?.compile(&graph)?;
    pipeline.set_shaped(mixer, [3, 3], MIXER.as_flattened())?;
    for n in [16, 60] {
        let start: Vec<_> = (0..3 * n).map(|at| (at * at % 11) as f32).collect();
        pipeline.set_shaped(signals, [3, n], &start)?;
        pipeline.run()?;
        let expected = (0..ROUNDS).fold(start, |signals, _| plain_round(&signals, n));
        let pairs = pipeline.get(signals)?.iter().zip(&expected);
        if !pairs.clone().all(|(found, expected)| (found - expected).abs() < TOLERANCE) {
            return Err(format!("found and expected differ: {:?}", pairs.collect::<Vec<_>>()).into());
        }
        println!("3 signals of {n} samples match the plain calculation");
    }
    Ok(())
}

fn plain_round(signals: &[f32], n: usize) -> Vec<f32> {
    let sample = |at: usize| {
        let earlier = (at + n - 1) % n;
        (0..3).map(|channel| MIXER[at / n][channel] * signals[channel * n + earlier]).sum()
    };
    (0..signals.len()).map(sample).collect()
}
