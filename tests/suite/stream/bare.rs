//! A stream infers the accesses of bare buffers.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use clflow::graph::{Mode, Program};
use clflow::{Buffer, Stream};

use crate::support::runtime;

const KERNELS: &str = "
    kernel void twice(global uint* from, global uint* to) { to[get_global_id(0)] = 2 * from[get_global_id(0)]; }
    kernel void mark(global uint* x, uint at) { x[at + get_global_id(0)] = at + 1; }";

fn open(devices: usize) -> (Stream, Program) {
    let mut stream = runtime(devices).stream().unwrap();
    // SAFETY: a launch that would leave its buffers is refused.
    let program = unsafe { stream.program("main", KERNELS) };
    (stream, program)
}

type Heard = Arc<Mutex<Vec<(Mode, Range<usize>)>>>;

fn writes(stream: &mut Stream, buffer: Buffer<u32>) -> Heard {
    let heard = Heard::default();
    let list = heard.clone();
    stream
        .on_write(buffer, move |notice| list.lock().unwrap().push((notice.mode, notice.range.clone())))
        .unwrap();
    heard
}

#[test]
fn modes_and_ranges_are_those_of_the_best_annotation() {
    let (mut stream, program) = open(1);
    let from = stream.data("from", [8], &[1_u32; 8]).unwrap();
    let to = stream.data("to", [8], &[7_u32; 8]).unwrap();
    let heard = [from, to].map(|buffer| writes(&mut stream, buffer));
    stream.kernel(program, "twice").global([4]).args((from, to)).enqueue().unwrap();
    assert_eq!(stream.get(to).unwrap(), [2, 2, 2, 2, 7, 7, 7, 7]);
    assert_eq!(heard.map(|list| list.lock().unwrap().clone()), [vec![], vec![(Mode::Overwrite, 0..4)]]);
}

#[test]
fn a_repeated_launch_never_keeps_a_range_that_its_numbers_have_left() {
    let (mut stream, program) = open(2);
    let x = stream.data("x", [8], &[9_u32; 8]).unwrap();
    let mut wanted = [9; 8];
    for (at, device) in [(0, 0), (0, 0), (2, 0), (6, 0), (3, 1), (3, 1), (1, 0)] {
        stream.kernel(program, "mark").global([2]).args((x, at)).device(device).enqueue().unwrap();
        wanted[at as usize..][..2].fill(at + 1);
        assert_eq!(stream.get(x).unwrap(), wanted);
    }
}

#[test]
fn a_repeated_partial_overwrite_leaves_the_rest_where_it_is() {
    let (mut stream, program) = open(1);
    let from = stream.data("from", [8], &[1_u32; 8]).unwrap();
    let to = stream.data("to", [8], &[7_u32; 8]).unwrap();
    for _ in 0..3 {
        stream.kernel(program, "twice").global([4]).args((from, to)).enqueue().unwrap();
        assert_eq!(stream.get(to).unwrap(), [2, 2, 2, 2, 7, 7, 7, 7]);
    }
}

#[test]
fn a_launch_that_is_certainly_wrong_is_refused_even_after_a_right_one() {
    let (mut stream, program) = open(1);
    let from = stream.data("from", [8], &[1_u32; 8]).unwrap();
    let [long, short] =
        [("long", 8), ("short", 6)].map(|(name, len)| stream.buffer::<u32>(name, [len]).unwrap());
    stream.kernel(program, "twice").global([6]).args((from, short)).enqueue().unwrap();
    stream.kernel(program, "twice").global([8]).args((from, long)).enqueue().unwrap();
    let error = stream.kernel(program, "twice").global([8]).args((from, short)).enqueue().unwrap_err();
    assert!(error.to_string().contains("<source>:2: work item [7] writes element 7 of `short`"), "{error}");
    assert_eq!(stream.get(long).unwrap(), [2; 8]);
}
