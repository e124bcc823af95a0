//! The limits on how far a caller runs ahead, and on threads, bound memory and never hold it for good.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{TryRecvError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clflow::graph::HostResult;

use super::hold;
use crate::support::{PATIENCE, builder, runtime};

/// 32 MiB of `u64`, so that a few such buffers pass the limit on freed memory.
const LARGE: usize = 4 << 20;

fn increment(x: &mut [u32]) -> HostResult {
    x[0] += 1;
    Ok(())
}

#[test]
fn freeing_keeps_the_caller_close_to_a_slow_consumer() {
    const ROUNDS: usize = 40;
    let mut stream = runtime(1).stream().unwrap();
    let turn = stream.buffer::<u32>("turn", [1]).unwrap();
    let consumed = Arc::new(AtomicUsize::new(0));
    for produced in 1..=ROUNDS {
        let frame = stream.buffer::<u64>("frame", [LARGE]).unwrap();
        let counter = consumed.clone();
        let consume = stream.host("consume", (frame.overwrite(), turn.write()), move |_| {
            std::thread::sleep(Duration::from_millis(10));
            counter.fetch_add(1, SeqCst);
            Ok(())
        });
        consume.unwrap();
        stream.free(frame).unwrap();
        // The limit is 4, and a busy machine may make it double.
        assert!(produced - consumed.load(SeqCst) <= ROUNDS / 2);
    }
    stream.finish().unwrap();
}

#[test]
fn freeing_gets_past_a_host_function_that_waits_for_the_caller() {
    let mut stream = runtime(1).stream().unwrap();
    let frames = [(); 6].map(|()| stream.buffer::<u64>("frame", [LARGE]).unwrap());
    let turn = stream.buffer::<u32>("turn", [1]).unwrap();
    let held = hold(&mut stream, turn.write());
    for frame in frames {
        stream.host("consume", (frame.overwrite(), turn.write()), |_| Ok(())).unwrap();
        stream.free(frame).unwrap();
    }
    assert!(held.send(()).is_ok(), "the host function gave up waiting");
    stream.finish().unwrap();
}

#[test]
fn enqueueing_gets_past_a_host_function_that_waits_for_the_streams_mutex() {
    const OVER_THE_LIMIT: u32 = 17_000;
    let shared = Arc::new(Mutex::new(runtime(1).stream().unwrap()));
    let (tell, told) = channel();
    let (caller, inner) = (shared.clone(), shared.clone());
    let (has_enqueued, enqueued) = channel();
    std::thread::spawn(move || {
        let mut stream = caller.lock().unwrap();
        let count = stream.buffer::<u32>("count", [1]).unwrap();
        let first = stream.host("first", count.write(), move |_| {
            inner.lock().unwrap().host("inner", count.read(), move |count| Ok(tell.send(count[0])?))?;
            Ok(())
        });
        first.unwrap();
        for _ in 0..OVER_THE_LIMIT {
            stream.host("add", count.write(), increment).unwrap();
        }
        has_enqueued.send(()).unwrap();
    });
    enqueued.recv_timeout(PATIENCE).unwrap();
    assert_eq!(told.recv_timeout(PATIENCE), Ok(OVER_THE_LIMIT));
}

#[test]
fn waiting_for_a_buffer_does_not_wait_for_host_functions_that_occupy_every_thread() {
    let mut stream = builder(1).threads(2).build().unwrap().stream().unwrap();
    let x = stream.buffer::<u32>("x", [1]).unwrap();
    let held = [(); 2].map(|()| hold(&mut stream, ()));
    let (tell, told) = channel();
    stream.host("unrelated", (), move |()| Ok(tell.send(())?)).unwrap();
    let add_twice = |stream: &mut clflow::Stream| {
        for _ in 0..2 {
            stream.host("add", x.write(), increment).unwrap();
        }
    };

    add_twice(&mut stream);
    assert_eq!(stream.get(x).unwrap(), [2]);
    add_twice(&mut stream);
    stream.wait(x.read()).unwrap();

    assert_eq!(told.try_recv(), Err(TryRecvError::Empty), "only what is awaited may pass the limit");
    assert!(held.iter().all(|held| held.send(()).is_ok()), "a host function gave up waiting");
    stream.finish().unwrap();
}
