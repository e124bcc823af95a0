//! Runs each workload on one rank and on two, each held to one core and one PoCL thread.
//!
//! The ratio of processor times is what the ratio of wall times would be if no rank ever waited. The
//! calling thread's part of that includes its looks at MPI, which are more on a busy machine.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use clflow::run::Cluster;
use clflow::{Result, Runtime};
use serde::{Deserialize, Serialize};

use crate::workloads::{cholesky, heat};

/// The side of a tile and the tiles along the matrix; the side of the plate and the steps.
pub const WORKLOADS: [&str; 2] = ["cholesky:64:40", "heat:4096:200"];
const RUNS: usize = 3;
const TARGET: f64 = 1.7;

/// The best of the runs.
#[derive(Serialize, Deserialize)]
struct Measured {
    seconds: f64,
    /// By rank.
    processor_seconds: Vec<f64>,
    caller_seconds: Vec<f64>,
    launches: Vec<u64>,
    bytes_between_hosts: u64,
    checksum: String,
}

pub fn compare(workloads: &[&str]) {
    for workload in workloads {
        let [one, two] = [1, 2].map(|ranks| launch(ranks, workload));
        assert_eq!(one.checksum, two.checksum, "two ranks must give the result of one");
        let busiest = two.processor_seconds.iter().copied().fold(0.0, f64::max);
        println!("{workload}");
        for each in [&one, &two] {
            let Measured {
                seconds, processor_seconds, caller_seconds, launches, bytes_between_hosts, ..
            } = each;
            println!(
                "  {} rank: {seconds:.3} s, processor {processor_seconds:.3?} s (caller {caller_seconds:.3?}), \
                 launches {launches:?}, {:.1} MB sent",
                launches.len(),
                *bytes_between_hosts as f64 / 1e6,
            );
        }
        let (wall, processor) = (one.seconds / two.seconds, one.processor_seconds[0] / busiest);
        println!(
            "  {wall:.2}x faster (target {TARGET}x); {processor:.2}x by the busier rank's processor time"
        );
    }
}

fn launch(ranks: usize, workload: &str) -> Measured {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpirun"));
    for rank in 0..ranks {
        command.args((rank > 0).then_some(":")).args(["-n", "1", "taskset", "-c", &rank.to_string()]);
        command.arg(std::env::current_exe().expect("a program has a path")).args(["rank", workload]);
    }
    command.envs([
        ("POCL_DEVICES", "pthread"),
        ("POCL_MAX_PTHREAD_COUNT", "1"),
        ("POCL_CPU_MAX_CU_COUNT", "1"),
    ]);
    let output = command.stderr(Stdio::inherit()).output().expect("mpirun must be installed");
    serde_json::from_slice(&output.stdout).expect("rank 0 prints what it measured")
}

/// The time for which this process's threads have run, and for which this one has.
fn processor_seconds() -> [f64; 2] {
    let of = |thread: &Path| {
        std::fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse().ok()
    };
    let threads = std::fs::read_dir("/proc/self/task").expect("the benchmark needs Linux").flatten();
    let all = threads.filter_map(|thread| of(&thread.path())).sum();
    [all, of(Path::new("/proc/thread-self")).unwrap_or(0.0)].map(|nanoseconds: f64| nanoseconds / 1e9)
}

pub fn rank(workload: &str) -> Result<()> {
    let words: Vec<_> = workload.split(':').collect();
    let [side, count] =
        [1, 2].map(|at| words.get(at).and_then(|word| word.parse().ok()).expect("NAME:SIDE:COUNT"));
    let ((graph, buffer), n) = match words[0] {
        "cholesky" => (cholesky(side, count, None), side * count),
        _ => (heat(side, count as u64, true), side),
    };
    let between = |i: usize, j: usize| 1.0 + 1.0 / (1.0 + i.abs_diff(j) as f32 / 8.0) + f32::from(i == j);
    let contents: Vec<_> = (0..n * n).map(|at| between(at / n, at % n)).collect();

    let cluster = Cluster::join()?.share_outputs(false);
    // One rank is the best that the library does alone, without any cost of a cluster.
    let builder = Runtime::builder().devices([0]).threads(1);
    let runtime = if cluster.ranks() > 1 { builder.cluster(&cluster) } else { builder };
    let mut pipeline = runtime.build()?.compile(&graph)?;
    let (mut seconds, mut processor, mut traffic) = (f64::INFINITY, [f64::INFINITY; 2], Default::default());
    for _ in 0..=RUNS {
        pipeline.set(buffer, &contents)?;
        cluster.gather(&())?;
        let (start, used) = (Instant::now(), processor_seconds());
        traffic = pipeline.run()?.traffic;
        seconds = seconds.min(start.elapsed().as_secs_f64());
        let now = processor_seconds();
        processor = [0, 1].map(|at| processor[at].min(now[at] - used[at]));
    }
    let (processor_seconds, caller_seconds) =
        (cluster.gather(&processor[0])?, cluster.gather(&processor[1])?);
    if cluster.rank() == 0 {
        let checksum = blake3::hash(pipeline.get_bytes(buffer.id())?).to_string();
        let (launches, bytes_between_hosts) = (traffic.launches_per_device, traffic.bytes_between_hosts);
        let measured =
            Measured { seconds, processor_seconds, caller_seconds, launches, bytes_between_hosts, checksum };
        println!("{}", serde_json::json!(measured));
    }
    Ok(())
}
