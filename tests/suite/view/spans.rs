//! `tracing` sees compiling, planning, building and runs, and at its finest level each node.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::support;

/// Keeps each span's name, followed by its `name` field.
struct Spans(Level, Arc<Mutex<Vec<String>>>);

impl Subscriber for Spans {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= self.0
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut text = span.metadata().name().to_owned();
        span.record(&mut |field: &Field, value: &dyn Debug| {
            text.extend((field.name() == "name").then(|| format!(" {value:?}")));
        });
        self.1.lock().unwrap().push(text);
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn spans_cover_each_phase_and_nodes_only_at_trace_level() {
    let (mut graph, program) = support::graph();
    let x = graph.buffer::<u32>("x", [256]);
    graph.kernel(program, "add").global([256]).args((x.read_write(), 1u32));
    graph.host("look", x.read(), |_| Ok(()));
    // With only one subscriber alive, `tracing` would let other tests' threads decide what is enabled.
    let _second = tracing::Dispatch::new(Spans(Level::ERROR, Arc::default()));
    for level in [Level::DEBUG, Level::TRACE] {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        tracing::subscriber::with_default(Spans(level, seen.clone()), || {
            support::builder(1).build().unwrap().compile(&graph).unwrap().run().unwrap();
        });
        let has = |span: &str| seen.lock().unwrap().iter().any(|text| text == span);
        assert!(["compile", "plan", "build", "lower", "run"].into_iter().all(has), "{seen:?}");
        assert_eq!([r#"node "add""#, r#"node "look""#].map(has), [level == Level::TRACE; 2], "{seen:?}");
    }
}
