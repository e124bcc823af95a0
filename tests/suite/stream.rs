//! A stream gives the results of running its operations in order, and waits for no more than it must.

mod bare;
mod failures;
mod images;
mod joining;
mod limits;
mod random;

use std::collections::BTreeSet;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clflow::graph::{HostArgs, Program};
use clflow::run::stream::Notice;
use clflow::{Buffer, Runtime, Stream, view};

use crate::support::{self, PATIENCE, rounds, runtime};

/// A stream with the kernels of `kernels.cl`.
fn open(runtime: &Runtime) -> (Stream, Program) {
    let mut stream = runtime.stream().unwrap();
    // SAFETY: each test launches these within its buffers, as it declares.
    let program = unsafe { stream.program("main", include_str!("kernels.cl")) };
    (stream, program)
}

/// Enqueues a host function that does not end until the sender is dropped.
fn hold(stream: &mut Stream, accesses: impl HostArgs) -> Sender<()> {
    let (sender, receiver) = channel();
    stream.host("hold", accesses, move |_| Ok(_ = receiver.recv_timeout(PATIENCE))).unwrap();
    sender
}

fn add(stream: &mut Stream, program: Program, x: Buffer<u32>, amount: u32, device: usize) {
    stream.kernel(program, "add").global([4]).args((x, amount)).device(device).enqueue().unwrap();
}

fn scale(stream: &mut Stream, program: Program, from: Buffer<u32>, to: Buffer<u32>, factor: u32) {
    stream
        .kernel(program, "scale")
        .global([4])
        .args((from.read(), to.overwrite(), factor))
        .enqueue()
        .unwrap();
}

fn slow_copy(stream: &mut Stream, program: Program, from: Buffer<u32>, to: Buffer<u32>, rounds: u32) {
    let launch = stream.kernel(program, "slow_copy").global([1]);
    launch.args((from.read(), to.overwrite().range(..1), rounds)).enqueue().unwrap();
}

fn buffers<const N: usize>(stream: &mut Stream, names: [&str; N]) -> [Buffer<u32>; N] {
    names.map(|name| stream.data(name, [4], &[1, 2, 3, 4]).unwrap())
}

/// Whether `overtakes` ever holds, as the slow kernel that it is to launch gets slower.
fn for_some_slowness(overtakes: impl FnMut(u32) -> bool) -> bool {
    [1 << 22, 1 << 24, 1 << 26, 1 << 27, 1 << 28, 1 << 28].into_iter().any(overtakes)
}

#[test]
fn data_follows_operations_across_devices_and_the_host() {
    for devices in 1..=3 {
        let (mut stream, program) = open(&runtime(devices));
        let [x, y] = buffers(&mut stream, ["x", "y"]);
        for step in 0..6 {
            add(&mut stream, program, x, 1, step % devices);
        }
        stream
            .host("reverse", x.read_write(), |x| {
                x.reverse();
                Ok(())
            })
            .unwrap();
        scale(&mut stream, program, x, y, 10);
        stream.fill_range(y.write().range(1..2), 7).unwrap();
        stream.copy_range(y.read().range(..2), x, 2).unwrap();
        assert_eq!(stream.get(x).unwrap(), [10, 9, 100, 7]);
        assert_eq!(stream.get(y).unwrap(), [100, 7, 80, 70]);
        stream.finish().unwrap();
    }
}

#[test]
fn a_second_reader_still_waits_for_the_last_write() {
    let (mut stream, program) = open(&runtime(1));
    let [source, x, first, second] = buffers(&mut stream, ["source", "x", "first", "second"]);
    for round in 0..4 {
        stream.fill(source, 50 + round).unwrap();
        let held = (round % 2 == 1).then(|| hold(&mut stream, source.read_write()));
        slow_copy(&mut stream, program, source, x, 1 << 21);
        scale(&mut stream, program, x, first, 1);
        scale(&mut stream, program, x, second, 2);
        drop(held);
        assert_eq!(stream.get(second).unwrap()[0], 100 + 2 * round);
        assert_eq!(stream.get(first).unwrap()[0], 50 + round);
    }
}

#[test]
fn reading_waits_for_the_last_write_and_not_for_a_slow_kernel_after_it() {
    let (mut stream, program) = open(&runtime(1));
    let [x, from, to] = buffers(&mut stream, ["x", "from", "to"]);
    // Both kernels become known as quick, so neither needs an event.
    for _ in 0..50 {
        add(&mut stream, program, x, 0, 0);
        slow_copy(&mut stream, program, from, to, 1);
        stream.finish().unwrap();
    }
    assert!(for_some_slowness(|rounds| {
        let before = stream.get(x).unwrap()[0];
        add(&mut stream, program, x, 1, 0);
        slow_copy(&mut stream, program, from, to, rounds);
        assert_eq!(stream.get(x).unwrap()[0], before + 1);
        let overtook = !stream.is_finished();
        stream.finish().unwrap();
        overtook
    }));
}

#[test]
fn a_kernel_overlaps_an_independent_slow_one_and_what_waits_for_that() {
    let (mut stream, program) = open(&runtime(1));
    let [x, from, to] = buffers(&mut stream, ["x", "from", "to"]);
    assert!(for_some_slowness(|rounds| {
        slow_copy(&mut stream, program, from, to, rounds);
        add(&mut stream, program, to, 1, 0);
        add(&mut stream, program, x, 1, 0);
        stream.wait(x.read()).unwrap();
        let overtook = !stream.is_finished();
        stream.finish().unwrap();
        overtook
    }));
}

#[test]
fn a_busy_host_function_holds_up_only_what_conflicts_with_it() {
    let (mut stream, program) = open(&runtime(2));
    let [x, y, z] = buffers(&mut stream, ["x", "y", "z"]);
    let held = hold(&mut stream, (x.read_write().range(..2), y.read()));
    add(&mut stream, program, x, 1, 0);
    add(&mut stream, program, x, 1, 1);
    add(&mut stream, program, z, 5, 0);
    add(&mut stream, program, z, 5, 1);
    assert_eq!(stream.get(z).unwrap(), [11, 12, 13, 14]);
    assert_eq!(stream.get(y).unwrap(), [1, 2, 3, 4]);
    stream.wait((y.read(), z.write())).unwrap();
    assert!(!stream.is_finished() && !stream.wait_for(Duration::from_millis(1)));
    drop(held);
    assert!(stream.wait_for(PATIENCE) && stream.is_finished());
    assert_eq!(stream.get(x).unwrap(), [3, 4, 5, 6]);
}

#[test]
fn writing_waits_for_the_readers() {
    let (mut stream, program) = open(&runtime(1));
    let [x, seen, copied] = buffers(&mut stream, ["x", "seen", "copied"]);
    let look = |(x, seen): (&[u32], &mut [u32])| {
        std::thread::sleep(Duration::from_millis(20));
        seen.copy_from_slice(x);
        Ok(())
    };
    stream.set(x, &[5; 4]).unwrap();
    stream.host("look", (x.read(), seen.overwrite()), look).unwrap();
    slow_copy(&mut stream, program, x, copied, 1 << 20);
    stream.get_mut(x.read_write().range(..2)).unwrap().fill(9);
    add(&mut stream, program, x, 1, 0);
    assert_eq!(stream.get(seen).unwrap(), [5; 4]);
    assert_eq!(stream.get(copied).unwrap()[0], 5);
    assert_eq!(stream.get(x).unwrap(), [10, 10, 6, 6]);
}

#[test]
fn work_runs_without_anyone_waiting_for_it() {
    let (mut stream, program) = open(&runtime(2));
    let ([x], (sender, receiver)) = (buffers(&mut stream, ["x"]), channel());
    (0..100).for_each(|step| add(&mut stream, program, x, 1, step / 50));
    let tell = move |x: &[u32]| Ok(sender.send((x[0], std::thread::current().name().map(String::from)))?);
    stream.host("tell", x.read(), tell).unwrap();
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap(), (101, Some("clflow-stream".into())));
}

#[test]
fn write_listeners_hear_writes_and_read_listeners_reads() {
    let (mut stream, program) = open(&runtime(1));
    let ([x, y], heard) = (buffers(&mut stream, ["x", "y"]), Arc::new(Mutex::new(Vec::new())));
    let listener = |kind: &'static str| {
        let heard = heard.clone();
        move |notice: &Notice<'_>| {
            heard.lock().unwrap().push(format!("{kind} {} {:?}", notice.operation, notice.range))
        }
    };
    let reads = stream.on_read(x, listener("read")).unwrap();
    stream.on_write(x, listener("write")).unwrap();
    stream.on_read(x, listener("also")).map(|id| assert!(stream.remove_listener(id))).unwrap();
    scale(&mut stream, program, x, y, 1);
    scale(&mut stream, program, y, x, 1);
    add(&mut stream, program, x, 1, 0);
    stream.get_range(x.read().range(1..3)).unwrap();
    assert!(stream.remove_listener(reads) && !stream.remove_listener(reads));
    stream.get(x).unwrap();
    stream.set(x, &[0; 4]).unwrap();
    let wanted = [
        "read scale 0..4",
        "write scale 0..4",
        "read add 0..4",
        "write add 0..4",
        "read get 1..3",
        "write set 0..4",
    ];
    assert_eq!(*heard.lock().unwrap(), wanted);
}

#[test]
fn pending_callbacks_all_fire_in_order_each_with_its_own_data() {
    let (mut stream, program) = open(&runtime(1));
    let ([x], (sender, receiver)) = (buffers(&mut stream, ["x"]), channel());
    let held = hold(&mut stream, x.read_write());
    for data in 0..200 {
        let sender = sender.clone();
        add(&mut stream, program, x, 1, 0);
        stream.on_complete_with(data, move |outcome, data| sender.send((outcome.is_ok(), data)).unwrap());
    }
    stream.on_complete(move |outcome| sender.send((outcome.is_ok(), 200)).unwrap());
    assert!(receiver.try_recv().is_err());
    drop(held);
    stream.finish().unwrap();
    assert!(receiver.try_iter().eq((0..=200).map(|data| (true, data))));
}

#[test]
fn mistakes_are_refused_as_in_a_graph_and_change_nothing() {
    let (mut stream, program) = open(&runtime(1));
    let [x, gone] = buffers(&mut stream, ["x", "gone"]);
    let floats = stream.buffer::<f32>("floats", [4]).unwrap();
    let wide = stream.buffer::<u32>("wide", [1 << 20]).unwrap();
    stream.free(gone).and_then(|()| stream.finish()).unwrap();
    let reborn = stream.buffer::<u32>("reborn", [4]).unwrap();
    assert_eq!(reborn.id().index(), gone.id().index());
    // SAFETY: it does not build.
    let broken = unsafe { stream.program("broken", "kernel void k() { nonsense; }") };
    let other = support::graph().0.buffer::<u32>("other", [4]);
    let refusals = [
        (stream.kernel(program, "ad").global([4]).args((x, 1)).enqueue(), "did you mean `add`"),
        (
            stream.kernel(program, "add").global([4]).args(x).enqueue(),
            "node `add`: kernel `add` takes 2 arguments",
        ),
        (
            stream.kernel(program, "add").global([4]).args((1, 1)).enqueue(),
            "argument 1 (`x`) takes a buffer of u32",
        ),
        (stream.kernel(program, "add").global([4]).args((floats, 1)).enqueue(), "the buffer `floats` of f32"),
        (
            stream.kernel(program, "add").global([4]).args((x, -1)).enqueue(),
            "argument 2: -1 does not fit in u32",
        ),
        (
            stream.kernel(program, "add").args((x, 1)).name("mine").enqueue(),
            "node `mine`: a kernel needs a `global`",
        ),
        (
            stream.kernel(program, "add").global([1 << 20]).local([1 << 20]).args((wide, 1)).enqueue(),
            "over the limit",
        ),
        (stream.kernel(program, "add").global([4]).args((x, 1)).device(7).enqueue(), "pinned to device `7`"),
        (stream.kernel(program, "add").global([4]).args((gone, 1)).enqueue(), "was freed"),
        (stream.kernel(broken, "k").global([1]).enqueue(), "nonsense"),
        (stream.host("both", (x.read(), x.write()), |_| Ok(())), "accesses to `x` overlap"),
        (stream.fill_range(x.write().range(2..9), 0), "uses elements 2..9 of `x`, which has only 4"),
        (stream.copy_range(x.read().range(..3), x, 1), "source and destination overlap"),
        (stream.set(x, &[1]), "`x` has 4 elements, but 1 were given"),
        (stream.get(other).map(drop), "is not this stream's"),
        (stream.free(gone), "was freed"),
        (stream.buffer::<u32>("huge", [usize::MAX, 2]).map(drop), "too large"),
    ];
    for (refusal, wanted) in refusals {
        let message = refusal.unwrap_err().to_string();
        assert!(message.contains(wanted), "{message}");
    }
    stream.kernel(program, "iota").global([0]).args((x.overwrite(), 9)).enqueue().unwrap();
    assert_eq!(stream.get(x).unwrap(), [1, 2, 3, 4]);
    assert_eq!(stream.get(reborn).unwrap(), [0; 4]);
    stream.finish().unwrap();
}

#[test]
fn empty_buffers_take_part() {
    let (mut stream, program) = open(&runtime(1));
    let ([x], nothing) = (buffers(&mut stream, ["x"]), stream.data::<u32>("nothing", [0], &[]).unwrap());
    stream.kernel(program, "add").global([0]).args((nothing, 1)).enqueue().unwrap();
    stream.fill(nothing, 1).and_then(|()| stream.copy(nothing, x)).unwrap();
    stream
        .host("count", (nothing.read(), x.write()), |(nothing, x)| {
            x[0] = nothing.len() as u32;
            Ok(())
        })
        .unwrap();
    assert!(stream.get(nothing).unwrap().is_empty());
    assert_eq!(stream.get(x).unwrap(), [0, 2, 3, 4]);
}

#[test]
fn live_objects_stay_flat_as_buffers_come_and_go_and_a_constant_is_read() {
    let runtime = runtime(1);
    let (context, (mut stream, program)) = (runtime.context().unwrap(), open(&runtime));
    let [constant, total] = buffers(&mut stream, ["constant", "total"]);
    let (steps, mut ids) = (rounds(2000) as u32, BTreeSet::new());
    for step in 0..steps {
        let temporary = stream.buffer(&format!("temporary {step}"), [4]).unwrap();
        scale(&mut stream, program, constant, temporary, 1);
        stream.kernel(program, "sum2").global([4]).args((temporary, total, total)).enqueue().unwrap();
        stream.free(temporary).unwrap();
        ids.insert(temporary.id().index());
        if step % 100 == 99 {
            stream.finish().unwrap();
        }
    }
    assert_eq!(stream.get(total).unwrap()[0], 1 + steps);
    stream.finish().unwrap();
    let (live, deadline) = (context.live_objects(), Instant::now() + PATIENCE);
    assert!(live.memory <= 3 && ids.len() <= 100, "{live:?}");
    while context.live_objects().events > 0 {
        assert!(Instant::now() < deadline);
        std::thread::yield_now();
    }
    drop(stream);
    let live = crate::support::left_alive(context);
    assert_eq!((live.memory, live.queues, live.kernels, live.events), (0, 0, 0, 0));
}

#[test]
fn enqueueing_far_ahead_is_paced_and_keeps_few_events() {
    let (mut stream, program) = open(&runtime(1));
    let ([constant, total], mut most) = (buffers(&mut stream, ["constant", "total"]), 0);
    let launches = rounds(40_000) as u32;
    for step in 0..launches {
        let launch = stream.kernel(program, "sum2").global([4]).cost_us(1.0);
        launch.args((constant, total, total)).enqueue().unwrap();
        most = if step % 1000 == 0 { stream.context().live_objects().events.max(most) } else { most };
    }
    assert!(most < 50, "{most}");
    assert!(stream.wait_for(PATIENCE));
    // More host functions than may be outstanding at once.
    for _ in 0..20_000 {
        stream
            .host("count", total.read_write(), |total| {
                total[0] += 1;
                Ok(())
            })
            .unwrap();
    }
    assert_eq!(stream.get(total).unwrap()[0], 20_001 + launches);
}

#[test]
fn a_profile_shows_what_ran_where() {
    let (mut stream, program) = open(&support::builder(2).profile(true).build().unwrap());
    let [x] = buffers(&mut stream, ["x"]);
    add(&mut stream, program, x, 1, 0);
    stream.kernel(program, "add").global([4]).args((x, 1)).device(1).name("second").enqueue().unwrap();
    stream.host("look", x.read(), |_| Ok(())).unwrap();
    let profile = stream.take_profile().unwrap();
    let dot = view::measured_schedule_dot(&profile);
    let trace: serde_json::Value = serde_json::from_str(&view::trace(&profile)).unwrap();
    assert!(trace.to_string().contains("second") && view::report(&profile).contains("second"));
    for wanted in ["upload x", "add", "download x", "second", "look", "device 1", "->"] {
        assert!(dot.contains(wanted), "no {wanted} in {dot}");
    }
    stream.fill(x, 0).unwrap();
    let dot = view::measured_schedule_dot(&stream.take_profile().unwrap());
    assert!(dot.contains("fill") && !dot.contains("second"), "{dot}");
    assert!(runtime(1).stream().unwrap().take_profile().is_none());
}

#[test]
fn a_bare_buffer_that_kernels_only_read_keeps_its_other_copies() {
    let (mut stream, program) = open(&support::builder(1).profile(true).build().unwrap());
    let [x, y] = buffers(&mut stream, ["x", "y"]);
    for factor in 0..4 {
        stream.set(y, &[0; 4]).unwrap();
        stream.upload(y, 0).unwrap();
        stream.kernel(program, "scale").global([4]).args((x, y, factor)).enqueue().unwrap();
        assert_eq!(stream.get(y).unwrap(), [1, 2, 3, 4].map(|value| value * factor));
    }
    stream.take_profile();
    assert_eq!(stream.get(x).unwrap(), [1, 2, 3, 4]);
    let trace = view::trace(&stream.take_profile().unwrap());
    assert!(!trace.contains("\"transfer\""), "{trace}");
}
