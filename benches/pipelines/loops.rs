//! The examples with loops.

use clflow::file::Array;
use clflow::opencl::{Memory, NdRange};
use clflow::{Element, Graph, Options};

use crate::examples::{canny, cg, heat};
use crate::hand::Arg::{Buffer, Float, Int};
use crate::hand::{Hand, Staging};
use crate::{Bench, assert_close};

/// Times a graph from one input to one output. `by_hand` goes from its staging memory back to it.
fn compare<T: Element>(
    bench: &Bench,
    what: &str,
    (graph, input, output): (Graph, clflow::Buffer<T>, clflow::Buffer<T>),
    (data, mut staging): (&[T], Staging),
    mut by_hand: impl FnMut(&mut Staging),
) {
    let ours = |pipeline: &mut clflow::Pipeline| {
        pipeline.set(input, data).unwrap();
        pipeline.run().unwrap();
    };
    bench.compare(what, &graph, ours, || {
        staging.view().copy_from_slice(data);
        by_hand(&mut staging);
    });
    let mut pipeline = bench.compile(&graph, Options::new());
    ours(&mut pipeline);
    let floats = |values: &[T]| Array::new([values.len()], values).unwrap().to_vec().unwrap();
    assert_close(&floats(pipeline.get(output).unwrap()), &floats(staging.view()));
}

pub fn canny(bench: &Bench) {
    let &[h, w, ..] = Array::load(canny::SCENE).unwrap().shape() else { panic!("a photo has two axes") };
    let declared = canny::declare(w, h);
    let pixels = Array::load_for(declared.0.buffer_info("photo").unwrap(), canny::SCENE).unwrap();
    let hand = Hand::new(&bench.context, include_str!("../../examples/canny/kernels.cl"));
    let [photo, soft, line, mut marks, mut grown, edges] = hand.buffers(w * h);
    let ([size], [changed], mut flag) = (hand.buffers(2 * w * h), hand.buffers(4), hand.staging(4));
    let (image, (low, high)) = (NdRange::new([w, h]), canny::THRESHOLDS);
    compare(bench, &format!("canny, {w} x {h}"), declared, (pixels.bytes(), hand.staging(w * h)), |host| {
        let (flat, w, h) = (NdRange::new([w * h]), w as i32, h as i32);
        hand.up(host, &photo);
        hand.launch("blur", image, &[Buffer(&photo), Buffer(&soft), Int(w), Int(h)]);
        hand.launch("gradient", image, &[Buffer(&soft), Buffer(&size), Buffer(&line), Int(w), Int(h)]);
        hand.launch(
            "thin",
            image,
            &[Buffer(&size), Buffer(&line), Buffer(&marks), Int(low), Int(high), Int(w), Int(h)],
        );
        loop {
            hand.fill(&changed, 0);
            hand.launch("grow", image, &[Buffer(&marks), Buffer(&grown), Buffer(&changed), Int(w), Int(h)]);
            std::mem::swap(&mut marks, &mut grown);
            if hand.down::<i32>(&changed, &mut flag) == [0] {
                break;
            }
        }
        hand.launch("keep_strong", flat, &[Buffer(&marks), Buffer(&edges)]);
        hand.down::<u8>(&edges, host);
    });
}

pub fn heat(bench: &Bench) {
    let sizes = if bench.is_gpu { [(1024, 500), (300, 1000)] } else { [(512, 100), (100, 300)] };
    sizes.into_iter().for_each(|(n, steps)| heat_of(bench, n, steps));
}

fn heat_of(bench: &Bench, n: usize, steps: i32) {
    let (graph, plate) = heat::declare(n, steps);
    let hand = Hand::new(&bench.context, include_str!("../../examples/heat/kernels.cl"));
    let ([mut now, mut next], start) = (hand.buffers(4 * n * n), cg::sources(n));
    let what = format!("heat, {steps} steps of {n} x {n}");
    compare(bench, &what, (graph, plate, plate), (&start, hand.staging(4 * n * n)), |host| {
        hand.up(host, &now);
        for _ in 0..steps {
            hand.launch(
                "diffuse",
                NdRange::new([n, n]),
                &[Buffer(&now), Buffer(&next), Float(heat::RATE), Int(n as i32)],
            );
            std::mem::swap(&mut now, &mut next);
        }
        hand.down::<f32>(&now, host);
    });
}

pub fn cg(bench: &Bench) {
    [128, 200].into_iter().for_each(|n| cg_of(bench, n));
}

fn cg_of(bench: &Bench, n: usize) {
    let hand = Hand::new(&bench.context, include_str!("../../examples/cg/kernels.cl"));
    let ([x, r, p, q], [parts]) = (hand.buffers(4 * n * n), hand.buffers(4 * cg::GROUP));
    let ([rr, goal, alpha, beta, more], mut flag) = (hand.buffers(4), hand.staging(4));
    let (all, one) = (NdRange::new([n * n]), NdRange::new([1]));
    let dot = |a: &Memory, b: &Memory| {
        let groups = NdRange::new([cg::GROUP * cg::GROUP]).with_local([cg::GROUP]);
        hand.launch("dot_parts", groups, &[Buffer(a), Buffer(b), Buffer(&parts), Int((n * n) as i32)]);
    };
    let what = format!("conjugate gradients, {n} x {n}");
    compare(bench, &what, cg::declare(n), (&cg::sources(n), hand.staging(4 * n * n)), |host| {
        hand.fill(&x, 0);
        hand.up(host, &r);
        hand.copy(&r, &p);
        dot(&r, &r);
        hand.launch(
            "begin",
            one,
            &[Buffer(&parts), Buffer(&rr), Buffer(&goal), Buffer(&more), Float(cg::TOLERANCE)],
        );
        while hand.down::<i32>(&more, &mut flag) != [0] {
            hand.launch("apply", all, &[Buffer(&p), Buffer(&q), Int(n as i32)]);
            dot(&p, &q);
            hand.launch("step_length", one, &[&parts, &rr, &alpha].map(Buffer));
            hand.launch("axpy", all, &[Buffer(&x), Buffer(&p), Buffer(&alpha), Float(1.0)]);
            hand.launch("axpy", all, &[Buffer(&r), Buffer(&q), Buffer(&alpha), Float(-1.0)]);
            dot(&r, &r);
            hand.launch("progress", one, &[&parts, &rr, &goal, &beta, &more].map(Buffer));
            hand.launch("turn", all, &[&p, &r, &beta].map(Buffer));
        }
        hand.down::<f32>(&x, host);
    });
}
