//! A panic, or an error, whose own destructor panics still ends one operation and no more.

use std::fmt;
use std::panic::panic_any;

use clflow::graph::HostResult;
use clflow::{Graph, Runtime};

use crate::support::{PATIENCE, runtime};

/// Panics when dropped, with another of its kind.
#[derive(Debug)]
struct Brittle;

impl Drop for Brittle {
    fn drop(&mut self) {
        panic_any(Self);
    }
}

impl fmt::Display for Brittle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("brittle")
    }
}

impl std::error::Error for Brittle {}

const FAILURES: [fn() -> HostResult; 2] = [|| panic_any(Brittle), || Err(Box::new(Brittle))];

/// Two runs fail, so the first has left the pipeline's threads alive.
fn assert_fails_twice(graph: &Graph) {
    let mut pipeline = Runtime::builder().threads(2).build().unwrap().compile(graph).unwrap();
    for _ in 0..2 {
        let run = pipeline.start().unwrap();
        assert!(run.wait_for(PATIENCE));
        assert!(run.wait().is_err());
    }
}

#[test]
fn in_host_nodes() {
    for fail in FAILURES {
        let mut graph = Graph::new();
        // Only one failure is reported, and the other is dropped.
        graph.host("first", (), move |()| fail());
        graph.host("second", (), move |()| fail());
        assert_fails_twice(&graph);
    }
}

#[test]
fn in_a_callback() {
    let mut graph = Graph::new();
    graph.host("fine", (), |()| Ok(())).on_complete(|_| panic_any(Brittle));
    assert_fails_twice(&graph);
}

#[test]
fn in_a_stream() {
    let mut stream = runtime(1).stream().unwrap();
    for fail in FAILURES {
        stream.host("first", (), move |()| fail()).unwrap();
        stream.host("second", (), move |()| fail()).unwrap();
        stream.foreign("foreign", 0, (), move |_| fail().map(|()| None)).unwrap();
        stream.on_complete(|_| panic_any(Brittle));
        assert!(stream.wait_for(PATIENCE));
        assert!(stream.finish().is_err());
    }
    stream.host("fine", (), |()| Ok(())).unwrap();
    stream.finish().unwrap();
}
