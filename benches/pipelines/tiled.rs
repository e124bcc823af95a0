//! The examples with tiles. By hand, all the tiles of a matrix move in one transfer.

use std::time::Instant;

use clflow::Options;
use clflow::opencl::{Memory, NdRange};

use crate::examples::{cholesky, matmul};
use crate::hand::Arg::{Buffer, Int};
use crate::hand::{Hand, tile_rows};
use crate::{Bench, assert_close, milliseconds};

fn tiles(matrix: &Memory, t: usize) -> Vec<Memory> {
    let bytes = matrix.size() / (t * t);
    (0..t * t).map(|tile| matrix.sub_buffer(tile * bytes..(tile + 1) * bytes).unwrap()).collect()
}

fn scatter(t: usize, side: usize, matrix: &[f32], tiles: &mut [f32]) {
    tile_rows(t, side, |whole, tiled| tiles[tiled..][..side].copy_from_slice(&matrix[whole..][..side]));
}

fn gather(t: usize, side: usize, tiles: &[f32], matrix: &mut [f32]) {
    tile_rows(t, side, |whole, tiled| matrix[whole..][..side].copy_from_slice(&tiles[tiled..][..side]));
}

pub fn cholesky(bench: &Bench) {
    let (t, side) = (32, cholesky::B);
    let ((graph, matrix), data) = (cholesky::declare(t), cholesky::covariances(t * side));
    let hand = Hand::new(&bench.context, include_str!("../../examples/cholesky/kernels.cl"));
    let ([whole], mut host) = (hand.buffers(4 * data.len()), hand.staging(4 * data.len()));
    let (tiles, group) = (tiles(&whole, t), NdRange::new([side, side]).with_local([side, side]));
    let a = |i: usize, j: usize| Buffer(&tiles[i * t + j]);
    let [mut ours, mut theirs] = [data.clone(), data.clone()];
    bench.compare(
        &format!("cholesky, {t} x {t} tiles of {side} x {side}"),
        &graph,
        |pipeline| {
            pipeline.set(matrix, &data).unwrap();
            pipeline.run().unwrap();
            ours.copy_from_slice(pipeline.get(matrix).unwrap());
        },
        || {
            scatter(t, side, &data, host.view());
            hand.up(&host, &whole);
            for k in 0..t {
                hand.launch("potrf", group, &[a(k, k)]);
                for i in k + 1..t {
                    hand.launch("trsm", group, &[a(k, k), a(i, k)]);
                    (k + 1..=i).for_each(|j| hand.launch("gemm", group, &[a(i, k), a(j, k), a(i, j)]));
                }
            }
            gather(t, side, hand.down(&whole, &mut host), &mut theirs);
        },
    );
    assert_close(&ours, &theirs);
}

/// Dealing the matrices into tiles on the host is left out of these times.
pub fn matmul(bench: &Bench) {
    let (t, side) = if bench.is_gpu { (6, 1024) } else { (6, 64) };
    let ((graph, [a, b, c]), len) = (matmul::declare(t, side), t * t * side * side);
    let (left, right, mut product) = (matmul::numbers(len, 1009), matmul::numbers(len, 2003), vec![0.0; len]);

    let hand = Hand::new(&bench.context, include_str!("../../examples/matmul/kernels.cl"));
    let (wholes, mut hosts) = (hand.buffers::<3>(4 * len), [0; 3].map(|_| hand.staging(4 * len)));
    let [in_a, in_b, in_c] = wholes.each_ref().map(|whole| tiles(whole, t));
    scatter(t, side, &left, hosts[0].view());
    scatter(t, side, &right, hosts[1].view());
    let by_hand = milliseconds(|| {
        (0..2).for_each(|index| hand.up(&hosts[index], &wholes[index]));
        hand.fill(&wholes[2], 0);
        for (i, j, k) in (0..t * t * t).map(|step| (step / t / t, step / t % t, step % t)) {
            let args = [
                Buffer(&in_a[i * t + k]),
                Buffer(&in_b[k * t + j]),
                Buffer(&in_c[i * t + j]),
                Int(side as i32),
            ];
            hand.launch("multiply_add", NdRange::new([side, side]).with_local([16, 16]), &args);
        }
        hand.down::<f32>(&wholes[2], &mut hosts[2]);
    });
    gather(t, side, hosts[2].view(), &mut product);

    let limited = |share: usize| Options::new().memory_limit((3 * 4 * len / share) as u64);
    let [whole, half, sixth] = [Options::new(), limited(2), limited(6)].map(|options| {
        let mut pipeline = bench.compile(&graph, options);
        let mut times = [0; 7].map(|_| {
            pipeline.set(a, &left).and_then(|()| pipeline.set(b, &right)).unwrap();
            let start = Instant::now();
            pipeline.run().unwrap();
            start.elapsed()
        });
        assert!(pipeline.get(c).unwrap() == product);
        times.sort();
        times[3].as_secs_f64() * 1e3
    });
    println!(
        "matmul, {t} x {t} tiles of {side} x {side}: {whole:.2} ms; by hand {by_hand:.2} ms; {:.2}x",
        by_hand / whole
    );
    for (share, time) in [("half", half), ("a sixth", sixth)] {
        println!("matmul in {share} of the memory: {time:.2} ms, {:.2} times as long", time / whole);
    }
}
