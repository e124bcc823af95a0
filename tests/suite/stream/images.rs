//! Images and samplers work alike in graphs, graph files and streams, and move between devices.

use clflow::file::{Format, Loader};
use clflow::{Addressing, ChannelOrder, ChannelType, Filter, Graph, ImageFormat, Sampling};

use crate::support::runtime;

const SOURCE: &str = "
    kernel void shift(read_only image2d_t in, sampler_t sampler, write_only image2d_t out) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(out, at, read_imagef(in, sampler, convert_float2(at) + (float2)(1.0f, 0.5f)));
    }
    kernel void wrap(read_only image2d_t in, sampler_t sampler, global float* out) {
        out[get_global_id(0)] = read_imagef(in, sampler, (float2)(1.125f + 0.25f * get_global_id(0), 0.75f)).x;
    }
    kernel void deep(read_only image3d_t in, sampler_t sampler, global uint* out) {
        out[get_global_id(0)] = read_imageui(in, sampler, (int4)(1, 0, get_global_id(0), 0)).y;
    }";

const FLOATS: ImageFormat = ImageFormat::new(ChannelOrder::Rgba, ChannelType::F32);
const BYTES: ImageFormat = ImageFormat::new(ChannelOrder::Rgba, ChannelType::U8);
const LINEAR: Sampling =
    Sampling { normalized: false, addressing: Addressing::ClampToEdge, filter: Filter::Linear };
const REPEAT: Sampling =
    Sampling { normalized: true, addressing: Addressing::Repeat, filter: Filter::Nearest };

/// Four by two grey pixels.
fn grey(pixels: [f32; 8]) -> Vec<f32> {
    pixels.into_iter().flat_map(|pixel| [pixel; 4]).collect()
}

const PHOTO: [f32; 8] = [0.0, 4.0, 8.0, 12.0, 16.0, 20.0, 24.0, 32.0];
/// After `shift` has twice averaged each pixel with the next.
const SHIFTED: [f32; 8] = [4.0, 8.0, 11.0, 12.0, 20.0, 25.0, 30.0, 32.0];

#[test]
fn images_move_between_devices_in_a_stream() {
    for devices in 1..=3 {
        let mut stream = runtime(devices).stream().unwrap();
        // SAFETY: each launch stays within its images and buffers.
        let program = unsafe { stream.program("images", SOURCE) };
        let [a, b, c] = ["a", "b", "c"].map(|name| stream.image::<f32>(name, FLOATS, [4, 2]).unwrap());
        let row = stream.buffer::<f32>("row", [4]).unwrap();
        stream.kernel(program, "wrap").global([4]).args((c, REPEAT, row)).enqueue().unwrap();
        assert_eq!(stream.get(row).unwrap(), [0.0; 4]);

        stream.set(a, &grey(PHOTO)).unwrap();
        for (step, (from, to)) in [(a, b), (b, a)].into_iter().enumerate() {
            let launch = stream.kernel(program, "shift").global([4, 2]).device(step % devices);
            launch.args((from.read(), LINEAR, to.overwrite())).enqueue().unwrap();
        }
        stream.copy(a, c).and_then(|()| stream.fill(b, 0.5)).unwrap();
        stream
            .kernel(program, "wrap")
            .global([4])
            .args((c, REPEAT, row))
            .device(devices - 1)
            .enqueue()
            .unwrap();
        assert_eq!(stream.get(a).unwrap(), grey(SHIFTED));
        assert_eq!(stream.get(b).unwrap(), [0.5; 32]);
        assert_eq!(stream.get(row).unwrap(), &SHIFTED[4..]);

        let (volume, depths) =
            (stream.image("volume", BYTES, [2, 1, 3]).unwrap(), stream.buffer::<u32>("depths", [3]).unwrap());
        stream.set(volume, &(0..24).collect::<Vec<u8>>()).unwrap();
        stream
            .kernel(program, "deep")
            .global([3])
            .args((volume, Sampling::default(), depths))
            .enqueue()
            .unwrap();
        assert_eq!(stream.get(depths).unwrap(), [5, 13, 21]);

        let refusal =
            stream.kernel(program, "wrap").global([4]).args((volume, REPEAT, row)).enqueue().unwrap_err();
        assert!(refusal.to_string().contains("was given the 3-D image `volume`"), "{refusal}");
        assert!(stream.get_range(a.read().range(..4)).unwrap_err().to_string().contains("whole"));
        stream.finish().unwrap();
    }
}

#[test]
fn images_move_between_devices_in_a_graph_and_between_a_graph_and_a_stream() {
    for devices in 1..=3 {
        let mut graph = Graph::new();
        // SAFETY: each launch stays within its images and buffers.
        let program = unsafe { graph.program("images", SOURCE) };
        let [a, b, c] = ["a", "b", "c"].map(|name| graph.image::<f32>(name, FLOATS, [4, 2]));
        let (a, c, row) = (graph.mark_input(a), graph.mark_output(c), graph.output::<f32>("row", [4]));
        for (step, (from, to)) in [(a, b), (b, c)].into_iter().enumerate() {
            graph
                .kernel(program, "shift")
                .global([4, 2])
                .args((from.read(), LINEAR, to.overwrite()))
                .device(step % devices);
        }
        graph.kernel(program, "wrap").global([4]).args((c, REPEAT, row)).device(devices - 1);
        let (volume, depths) = (graph.image("volume", BYTES, [2, 1, 3]), graph.output::<u32>("depths", [3]));
        graph.initialize(volume, &(0..24).collect::<Vec<u8>>());
        graph.kernel(program, "deep").global([3]).args((volume, Sampling::default(), depths));

        let runtime = runtime(devices);
        let mut pipeline = runtime.compile(&graph).unwrap();
        pipeline.plan().verify().unwrap();
        for gain in [1.0, 2.0] {
            pipeline.set(a, &grey(PHOTO.map(|pixel| pixel * gain))).unwrap();
            pipeline.run().unwrap();
            let wanted = SHIFTED.map(|pixel| pixel * gain);
            assert_eq!(pipeline.get(c).unwrap(), grey(wanted));
            assert_eq!(pipeline.get(row).unwrap(), &wanted[4..]);
            assert_eq!(pipeline.get(depths).unwrap(), [5, 13, 21]);
        }

        let mut stream = runtime.stream().unwrap();
        let photo = stream.image::<f32>("photo", FLOATS, [4, 2]).unwrap();
        stream.set(photo, &grey(PHOTO)).unwrap();
        drop(
            stream.pipeline("shift twice", &mut pipeline).input(a, photo).output(c, photo).enqueue().unwrap(),
        );
        assert_eq!(stream.get(photo).unwrap(), grey(SHIFTED));
    }
}

#[test]
fn images_move_between_devices_in_a_graph_file() {
    let text = format!(
        r#"
        programs.main.source = '''{SOURCE}'''
        images.a = {{ format = "rgba/f32", size = [4, 2], input = true }}
        images.b = {{ format = "rgba/f32", size = [4, 2] }}
        images.c = {{ format = "rgba/f32", size = [4, 2], output = true }}
        buffers.row = {{ type = "f32", shape = [4], output = true }}
        samplers.linear = {{ filter = "linear" }}
        samplers.repeat = {{ normalized = true, addressing = "repeat" }}
        nodes = [
            {{ kernel = "shift", global = [4, 2], device = 0, args = ["a", {{ sampler = "linear" }}, {{ overwrite = "b" }}] }},
            {{ kernel = "shift", global = [4, 2], device = 1, args = ["b", {{ sampler = "linear" }}, "c"] }},
            {{ kernel = "wrap", global = [4], device = 0, args = ["c", {{ sampler = "repeat" }}, "row"] }},
        ]"#
    );
    // SAFETY: each launch stays within its images and buffers.
    let document =
        unsafe { Loader::new().open((&*text, Format::Toml)) }.unwrap_or_else(|error| panic!("{error}"));
    let (graph, find) = (document.graph(), |name| document.graph().find::<f32>(name).unwrap());
    let mut pipeline = runtime(2).compile(graph).unwrap();
    pipeline.set(find("a"), &grey(PHOTO)).unwrap();
    assert!(pipeline.run().unwrap().traffic.bytes_between_devices > 0);
    assert_eq!(pipeline.get(find("c")).unwrap(), grey(SHIFTED));
    assert_eq!(pipeline.get(find("row")).unwrap(), &SHIFTED[4..]);
}
