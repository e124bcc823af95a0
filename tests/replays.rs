//! Replaying a pipeline takes no more memory and no more OpenCL objects as it goes on. This is a
//! program of its own, because it measures the whole process.

#![cfg(target_os = "linux")]

#[path = "suite/support.rs"]
#[allow(dead_code)]
mod support;

use clflow::Runtime;

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn memory_and_live_objects_stay_flat() {
    let (mut graph, program) = support::graph();
    let input = graph.input::<u32>("input", [64]);
    let [left, right] = ["left", "right"].map(|name| graph.buffer::<u32>(name, [64]));
    let (sum, count) = (graph.output::<u32>("sum", [64]), graph.output::<u64>("count", [1]));
    for side in [left, right] {
        graph.kernel(program, "scale").global([64]).args((input, side.overwrite(), 2));
    }
    graph.kernel(program, "sum2").global([64]).args((left, right, sum.overwrite())).on_complete(|_| {});
    graph.host("count", (sum.read(), count.read_write()), |(sum, count)| {
        count[0] += u64::from(sum[0]);
        Ok(())
    });
    let context = support::context(1);
    let mut pipeline = Runtime::builder().devices(context.clone()).build().unwrap().compile(&graph).unwrap();

    let mut replay = |times: u64| {
        for run in 0..times {
            pipeline.set(input, &[1; 64]).unwrap();
            if run % 2 == 0 { pipeline.run() } else { pipeline.start().unwrap().wait() }.unwrap();
        }
        (resident_kib(), context.live_objects())
    };
    let times = support::rounds(10_000);
    let (before, after) = (replay(2000), replay(times));
    println!("{times} replays: from {before:?} to {after:?} (KiB, objects)");
    assert!(after.0 < before.0 + 1024, "{} KiB grew to {}", before.0, after.0);
    assert_eq!(after.1, before.1);
    assert_eq!(pipeline.get(count).unwrap(), [4 * (2000 + times)]);
}
