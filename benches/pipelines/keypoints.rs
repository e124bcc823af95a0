//! The example whose sizes come from its data.

use clflow::opencl::NdRange;
use clflow::{Options, Pipeline};

use crate::Bench;
use crate::examples::keypoints::{self, LEVELS, THRESHOLD};
use crate::hand::Arg::{Buffer, Int};
use crate::hand::Hand;

/// The work-group of `describe`, as in the graph file.
const GROUP: usize = 32;
const POINT_BYTES: usize = size_of::<[i32; 4]>();

pub fn keypoints(bench: &Bench) {
    let (scene, w, h) = keypoints::grey(keypoints::SCENE).unwrap();
    for copies in if bench.is_gpu { [1, 8] } else { [1, 2] } {
        let tiled = |at: usize| scene[at / (copies * w) % h * w + at % w];
        let pixels: Vec<_> = (0..copies * w * copies * h).map(tiled).collect();
        keypoints_of(bench, &pixels, copies * w, copies * h);
    }
}

fn keypoints_of(bench: &Bench, pixels: &[u8], w: usize, h: usize) {
    let graph = keypoints::declare().unwrap();
    let ours = |pipeline: &mut Pipeline| {
        pipeline.set_bytes_shaped(graph.buffer_info("photo").unwrap().id(), &[h, w], pixels).unwrap();
        pipeline.run().unwrap();
    };

    let hand = Hand::new(&bench.context, include_str!("../../examples/keypoints/kernels.cl"));
    let room = w * h / 3;
    let sizes: [_; LEVELS] = std::array::from_fn(|level| [w >> level, h >> level]);
    let pyramid = sizes.map(|[w, h]| hand.buffer(w * h));
    let strength = sizes.map(|[w, h]| hand.buffer(4 * w * h));
    let [photo, found, points, descriptors] =
        [w * h, 4, room * POINT_BYTES, room * 8].map(|bytes| hand.buffer(bytes));
    let [mut input, mut count, mut host_points, mut host_descriptors] =
        [w * h, 4, room * POINT_BYTES, room * 8].map(|bytes| hand.staging(bytes));
    let int = |size: usize| Int(size as i32);
    let by_hand = || {
        input.view().copy_from_slice(pixels);
        hand.up(&input, &photo);
        hand.fill(&found, 0);
        hand.launch("smooth", NdRange::new([w, h]), &[Buffer(&photo), Buffer(&pyramid[0]), int(w), int(h)]);
        for (level, &[w, h]) in sizes.iter().enumerate() {
            let (all, image, strength) = (NdRange::new([w, h]), &pyramid[level], &strength[level]);
            if level > 0 {
                let fine_w = sizes[level - 1][0];
                hand.launch("halve", all, &[Buffer(&pyramid[level - 1]), Buffer(image), int(fine_w), int(w)]);
            }
            hand.launch("corner_strength", all, &[Buffer(image), Buffer(strength), int(w), int(h)]);
            let args = [
                Buffer(strength),
                Buffer(&points),
                Buffer(&found),
                int(w),
                int(h),
                int(level),
                Int(THRESHOLD),
            ];
            hand.launch("keep_peaks", all, &args);
        }
        let count = hand.down::<i32>(&found, &mut count)[0] as usize;
        let each = NdRange::new([count.next_multiple_of(GROUP)]).with_local([GROUP]);
        let args = [Buffer(&pyramid[0]), Buffer(&points), Buffer(&descriptors), int(count), int(w), int(h)];
        hand.launch("describe", each, &args);
        hand.down_in_part([
            (&points, &mut host_points, count * POINT_BYTES),
            (&descriptors, &mut host_descriptors, count * 8),
        ]);
    };
    bench.compare(&format!("keypoints, {w} x {h}"), &graph, ours, by_hand);

    let mut pipeline = bench.compile(&graph, Options::new());
    ours(&mut pipeline);
    let count = count.view::<i32>()[0] as usize;
    let theirs = keypoints::sorted(&host_points.view()[..4 * count], &host_descriptors.view()[..count]);
    let points = pipeline.get(graph.find("points").unwrap()).unwrap();
    assert!(keypoints::sorted(points, pipeline.get(graph.find("descriptors").unwrap()).unwrap()) == theirs);
}
