//! What the tests share.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clflow::graph::{Completion, Program};
use clflow::opencl::{self, Context};
use clflow::run::RuntimeBuilder;
use clflow::{Graph, Runtime, Status};

/// How long a test waits for something that should happen at once, before it fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// `count` of the machine's devices. If it has fewer, some are used twice, as separate memories.
pub fn context(count: usize) -> Context {
    let all = opencl::devices().expect("the tests need an OpenCL driver");
    Context::from_devices(&all.iter().cycle().take(count).cloned().collect::<Vec<_>>()).unwrap()
}

/// It does not learn, so that a test's plan does not depend on how busy the machine is.
pub fn builder(devices: usize) -> RuntimeBuilder {
    Runtime::builder().devices(context(devices)).learn(false)
}

pub fn runtime(devices: usize) -> Runtime {
    builder(devices).build().unwrap()
}

/// The objects of a context whose users have all been dropped. On PoCL, another test's launch may wait for
/// one of its queues, and so hold that for a moment.
pub fn left_alive(context: &Context) -> opencl::LiveObjects {
    let start = Instant::now();
    while context.live_objects().queues > 0 && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
    context.live_objects()
}

/// How many cases a seeded test tries: `usual`, unless `CLFLOW_TEST_ROUNDS` says otherwise.
pub fn rounds(usual: u64) -> u64 {
    std::env::var("CLFLOW_TEST_ROUNDS").map_or(usual, |rounds| rounds.parse().expect("a number of rounds"))
}

/// As many seeds as [`rounds`] gives, from 0 or from `CLFLOW_TEST_FIRST`.
pub fn seeds(usual: u64) -> Range<u64> {
    let first = std::env::var("CLFLOW_TEST_FIRST").map_or(0, |first| first.parse().expect("a seed"));
    first..first + rounds(usual)
}

/// A graph with the kernels of `kernels.cl`.
pub fn graph() -> (Graph, Program) {
    let mut graph = Graph::new();
    // SAFETY: each test launches these within its buffers, as it declares.
    let program = unsafe { graph.program("main", include_str!("kernels.cl")) };
    (graph, program)
}

/// Records what callbacks are told.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<(String, Status)>>>);

impl Log {
    pub fn callback(&self) -> impl Fn(&Completion<'_>) + Send + Sync + 'static {
        let log = self.clone();
        move |done| log.0.lock().unwrap().push((done.node.to_owned(), done.status))
    }

    /// Records something as if a node of that name were done.
    pub fn note(&self, text: String) {
        self.0.lock().unwrap().push((text, Status::Done));
    }

    /// Empties the log, and returns each entry as `name: status`, sorted.
    pub fn take(&self) -> Vec<String> {
        let mut all: Vec<_> =
            self.0.lock().unwrap().drain(..).map(|(node, status)| format!("{node}: {status}")).collect();
        all.sort();
        all
    }
}
