//! Arguments that look right and are not, and the other way round. Graphs and streams agree on each.

use clflow::graph::{ByValue, Program};
use clflow::{Graph, ImageFormat, Sampling, Stream};

use crate::support::runtime;

const SOURCE: &str = "
    typedef struct { char tag; int2 pair; } Tagged;
    struct Wide { int values[75]; };
    typedef enum { OFF, ON } Switch;
    enum Side { LEFT = -1, RIGHT = 1 };
    typedef bool Flag;
    typedef uint Count;
    kernel void points(global int3* out) { out[get_global_id(0)] = 7; }
    kernel void tagged(global int* out, Tagged t) { *out = t.tag + t.pair.y; }
    kernel void wide(global int* out, struct Wide w) { *out = w.values[74]; }
    kernel void mask(global int* out, global const bool* mask) { *out = mask[1] ? 7 : 0; }
    kernel void flags(global int* out, global const Flag* mask) { *out = mask[1] ? 7 : 0; }
    kernel void switches(global Switch* out, Switch to) { *out = to; }
    kernel void sides(global enum Side* out, enum Side to) { *out = to; }
    kernel void counts(global Count* out) { *out = 7; }
";

const IMAGES: &str = "
    typedef image2d_t Picture;
    typedef sampler_t Lookup;
    kernel void mirror(read_only image2d_t from, write_only image2d_t to) {
        write_imagef(to, (int2)(0, 0), read_imagef(from, (int2)(1, 0)));
    }
    kernel void width(global int* out, Picture picture) { *out = get_image_width(picture); }
    kernel void sampled(global int* out, image2d_t picture, Lookup lookup) {
        *out = 7 + read_imagef(picture, lookup, (int2)(0, 0)).x;
    }
";

/// The first element of the output, or the message of the refusal.
type Outcome = Result<i32, String>;

fn open(source: &str) -> (Stream, Program) {
    let mut stream = runtime(1).stream().unwrap();
    // SAFETY: each launch that is accepted stays within its buffers.
    let program = unsafe { stream.program("main", source) };
    (stream, program)
}

/// The outcomes of one launch in a graph and in a stream. `out` is a buffer of `i32` with that shape,
/// and `other` is a buffer or image of zeros.
macro_rules! launch {
    ($source:expr, $kernel:literal, $items:expr, $shape:expr, $make:ident::<$ty:ty>($($form:expr),*),
     |$out:ident, $other:pat_param| $args:expr) => {{
        let mut graph = Graph::new();
        // SAFETY: each launch that is accepted stays within its buffers.
        let program = unsafe { graph.program("main", $source) };
        let $out = graph.output::<i32>("out", $shape);
        let $other = graph.$make::<$ty>("other", $($form),*);
        graph.kernel(program, $kernel).global([$items]).args($args);
        let in_graph = runtime(1).compile(&graph).map(|mut pipeline| {
            pipeline.run().unwrap();
            pipeline.get($out).unwrap()[0]
        });

        let (mut stream, program) = open($source);
        let $out = stream.buffer::<i32>("out", $shape).unwrap();
        let $other = stream.$make::<$ty>("other", $($form),*).unwrap();
        let enqueued = stream.kernel(program, $kernel).global([$items]).args($args).enqueue();
        let in_stream = enqueued.map(|()| stream.get($out).unwrap()[0]);
        [in_graph, in_stream].map(|outcome| outcome.map_err(|error| error.to_string()))
    }};
    ($kernel:literal, $items:expr, $shape:expr, |$out:ident| $args:expr) => {
        launch!(SOURCE, $kernel, $items, $shape, buffer::<u8>([1]), |$out, _| $args)
    };
}

#[track_caller]
fn assert_gives(outcomes: [Outcome; 2], value: i32) {
    assert_eq!(outcomes, [Ok(value), Ok(value)]);
}

#[track_caller]
fn assert_refused(outcomes: [Outcome; 2], words: &str) {
    for outcome in outcomes {
        let message = outcome.unwrap_err();
        assert!(message.contains(words), "`{words}` is not in: {message}");
    }
}

fn format() -> ImageFormat {
    "rgba/f32".parse().unwrap()
}

#[test]
fn vectors_of_three_take_four_elements_each() {
    assert_gives(launch!("points", 8, [8, 4], |out| out.overwrite().element()), 7);
    assert_gives(launch!("points", 3, [12], |out| out.overwrite().element()), 7);
    assert_refused(launch!("points", 8, [8, 3], |out| out.overwrite().element()), "take 4 elements each");
    assert_refused(launch!("points", 8, [2, 4, 3], |out| out), "last axis of 4");
    assert_refused(launch!("points", 5, [15], |out| out), "in threes");
    assert_refused(launch!("points", 8, [24], |out| out.write().element()), "in threes");
    assert_refused(launch!("points", 8, [24], |out| out), "in threes");
}

#[test]
fn a_stream_checks_the_shape_of_a_repeated_launch() {
    let (mut stream, program) = open(SOURCE);
    let padded = stream.buffer::<i32>("padded", [4, 4]).unwrap();
    for shape in [&[4, 3][..], &[12]] {
        let packed = stream.buffer::<i32>("packed", shape).unwrap();
        stream.kernel(program, "points").global([4]).args(padded).enqueue().unwrap();
        let error = stream.kernel(program, "points").global([4]).args(packed).enqueue().unwrap_err();
        assert!(error.to_string().contains("in threes"), "{error}");
        stream.free(packed).unwrap();
    }
}

#[test]
fn a_struct_must_have_the_size_that_the_device_gives_it() {
    assert_gives(launch!("tagged", 1, [1], |out| (out, ByValue([3, 0, 0, 4]))), 7);
    assert_refused(
        launch!("tagged", 1, [1], |out| (out, ByValue([3, 0, 4]))),
        "`Tagged` value, which has 16 bytes",
    );
    assert_refused(launch!("tagged", 1, [1], |out| (out, ByValue([0; 5]))), "given a struct of 20 bytes");
    assert_gives(launch!("wide", 1, [1], |out| (out, ByValue([[7; 25]; 3]))), 7);
    assert_refused(launch!("wide", 1, [1], |out| (out, ByValue([7; 11]))), "300 bytes");
}

#[test]
fn a_pointer_to_bool_takes_bytes() {
    assert_gives(launch!(SOURCE, "mask", 1, [1], buffer::<u8>([2]), |out, mask| (out, mask)), 0);
    assert_refused(
        launch!(SOURCE, "mask", 1, [1], buffer::<u32>([2]), |out, mask| (out, mask)),
        "of i8 or u8",
    );
    assert_refused(
        launch!(SOURCE, "flags", 1, [1], buffer::<f32>([2]), |out, mask| (out, mask)),
        "of i8 or u8",
    );
}

#[test]
fn an_enum_is_an_integer_of_either_sign() {
    assert_gives(launch!("switches", 1, [1], |out| (out, 1)), 1);
    assert_gives(launch!("sides", 1, [1], |out| (out, -1)), -1);
    assert_gives(launch!(SOURCE, "sides", 1, [1], buffer::<u32>([1]), |out, sides| (sides, 1)), 0);
    assert_refused(
        launch!(SOURCE, "switches", 1, [1], buffer::<u8>([4]), |out, bytes| (bytes, 1)),
        "`Switch*`",
    );
    assert_refused(launch!("counts", 1, [1], |out| out), "a buffer of u32");
}

#[test]
fn one_launch_cannot_read_and_write_one_image() {
    let outcomes =
        launch!(IMAGES, "mirror", 1, [1], image::<f32>(format(), [2, 1]), |out, image| (image, image));
    assert_refused(outcomes, "`other` is read as `from` and written as `to`");
}

/// PoCL would give garbage or crash. Other drivers run the kernel.
#[track_caller]
fn assert_gives_unless_on_pocl(outcomes: [Outcome; 2], value: i32, advice: &str) {
    match runtime(1).context().unwrap().devices()[0].platform_name() {
        "Portable Computing Language" => assert_refused(outcomes, advice),
        _ => assert_gives(outcomes, value),
    }
}

#[test]
fn a_typedef_of_an_image_runs_or_is_refused() {
    let flat = launch!(IMAGES, "width", 1, [1], image::<f32>(format(), [5, 2]), |out, image| (out, image));
    assert_gives_unless_on_pocl(flat, 5, "declare parameter `picture` of kernel `width` as `image2d_t`");
    let deep = launch!(IMAGES, "width", 1, [1], image::<f32>(format(), [5, 2, 2]), |out, image| (out, image));
    assert_refused(deep, "given the 3-D image");
}

#[test]
fn a_typedef_of_a_sampler_runs_or_is_refused() {
    let lookup = Sampling::default();
    let outcomes =
        launch!(IMAGES, "sampled", 1, [1], image::<f32>(format(), [2, 2]), |out, image| (out, image, lookup));
    assert_gives_unless_on_pocl(outcomes, 7, "declare parameter `lookup` of kernel `sampled` as `sampler_t`");
}

#[test]
fn an_empty_buffer_is_a_null_pointer_under_the_access_checker() {
    let mut graph = Graph::new();
    let source = "kernel void k(global int* out, global const int* optional) { *out = optional ? 1 : 7; }";
    // SAFETY: it touches only the one element of `out`.
    let program = unsafe { graph.program("main", source) };
    let out = graph.buffer::<i32>("out", [1]);
    let empty = graph.buffer::<i32>("empty", [0]);
    graph.kernel(program, "k").global([1]).args((out, empty));
    graph.host("compare", out.read(), |out| {
        assert_eq!(out, [7]);
        Ok(())
    });
    assert_eq!(runtime(1).check_accesses(&graph, |_| Ok(())).unwrap(), []);
}
