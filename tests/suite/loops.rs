//! Loops, branches and swaps keep their data on the devices.

use clflow::{Graph, Runtime, Status};

use crate::support::{Log, graph, runtime};

const LEN: usize = 1024;

#[test]
fn only_the_flag_comes_to_the_host_between_rounds() {
    let (mut graph, program) = graph();
    let (x, left) = (graph.output::<u32>("x", [LEN]), graph.input::<u32>("left", [1]));
    let flag = graph.buffer::<u32>("flag", [LEN]);
    graph.fill(flag, 1);
    graph.repeat_while(flag, 100, |graph, round| {
        graph.kernel(program, "add").global([LEN]).args((x.read_write(), round));
        graph.kernel(program, "count_down").global([1]).args((left.read_write(), flag.write()));
    });
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    for (rounds, sum) in [(10, 45), (20, 45 + 190)] {
        pipeline.set(left, &[rounds]).unwrap();
        let traffic = pipeline.run().unwrap().traffic;
        assert_eq!(pipeline.get(x).unwrap(), [sum; LEN]);
        assert!(traffic.bytes_to_devices < LEN as u64, "{traffic:?}");
        assert!(traffic.bytes_to_host <= 4 * (LEN as u64 + u64::from(rounds)), "{traffic:?}");
    }
}

#[test]
fn a_swap_in_a_loop_moves_nothing() {
    let (mut graph, program) = graph();
    let (u, v) = (graph.input::<u32>("u", [LEN]), graph.buffer::<u32>("v", [LEN]));
    let rounds = graph.param("rounds", 0u32);
    graph.mark_output(u);
    graph.repeat(rounds, |graph, _| {
        graph.kernel(program, "scale").global([LEN]).args((u.read(), v.overwrite(), 2));
        graph.swap(u, v);
    });
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    for count in [5, 4, 1, 7] {
        pipeline.set(u, &[1; LEN]).unwrap();
        pipeline.set_param(rounds, count).unwrap();
        let traffic = pipeline.run().unwrap().traffic;
        assert_eq!(pipeline.get(u).unwrap(), [1 << count; LEN]);
        assert_eq!([traffic.bytes_to_devices, traffic.bytes_to_host], [4 * LEN as u64; 2]);
    }
}

#[test]
fn a_million_rounds_are_not_unrolled() {
    let mut graph = Graph::new();
    let sum = graph.output::<u64>("sum", [1]);
    let rounds = graph.param("rounds", u64::MAX / 2);
    graph.repeat(rounds, |graph, round| {
        graph.host("add", (sum.read_write(), round), |(sum, round)| {
            sum[0] += round;
            Ok(())
        });
    });
    // No memory could hold the rounds that it is compiled with.
    let mut pipeline = Runtime::new().unwrap().compile(&graph).unwrap();
    pipeline.set_param(rounds, 1_000_000).unwrap();
    pipeline.run().unwrap();
    assert_eq!(pipeline.get(sum).unwrap(), [499_999_500_000]);
}

#[test]
fn a_flag_that_never_clears_fails_the_run() {
    let mut graph = Graph::new();
    let (flag, count) = (graph.data::<u8>("flag", [1], &[1]), graph.output::<u32>("count", [1]));
    let body = |graph: &mut Graph, _| {
        _ = graph.host("count", count.read_write(), |count| {
            count[0] += 1;
            Ok(())
        })
    };
    graph.repeat_while(flag, 7, body).name("spin");
    let message = Runtime::new().unwrap().compile(&graph).unwrap().run().unwrap_err().to_string();
    assert!(message.contains("`spin`") && message.contains("7 rounds"), "{message}");
}

#[test]
fn a_node_after_three_branches_runs_once_and_sees_the_old_contents_of_a_skipped_one() {
    let ((mut graph, program), log) = (graph(), Log::default());
    let value = graph.param("value", 1u32);
    let flags = ["f0", "f1", "f2"].map(|name| graph.input::<u32>(name, [1]));
    let parts = ["a", "b", "c"].map(|name| graph.buffer::<u32>(name, [LEN]));
    for (index, (flag, part)) in flags.into_iter().zip(parts).enumerate() {
        graph.when(flag, |graph| {
            let node = graph.kernel(program, "iota").global([LEN]).args((part.overwrite(), value));
            node.name(&format!("arm{index}")).device(index % 2).on_complete(log.callback());
        });
    }
    let firsts = graph.output::<u32>("firsts", [3]);
    let [a, b, c] = parts.map(|part| part.read());
    let join = graph.host("join", (a, b, c, firsts.overwrite()), |(a, b, c, firsts)| {
        firsts.copy_from_slice(&[a[0], b[0], c[0]]);
        Ok(())
    });
    join.on_complete(log.callback());

    let mut pipeline = runtime(2).compile(&graph).unwrap();
    for (skipped, now, expected) in [(0, 5, [0, 5, 5]), (1, 6, [6, 5, 6]), (2, 7, [7, 7, 6])] {
        (0..3).for_each(|index| pipeline.set(flags[index], &[u32::from(index != skipped)]).unwrap());
        pipeline.set_param(value, now).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(firsts).unwrap(), expected);
        let status = |index| if index == skipped { Status::Skipped } else { Status::Done };
        let names = ["arm0", "arm1", "arm2", "join"].into_iter().enumerate();
        assert_eq!(
            log.take(),
            Vec::from_iter(names.map(|(index, name)| format!("{name}: {}", status(index))))
        );
    }
}

#[test]
fn rounds_that_run_ahead_of_the_flag_change_nothing() {
    for (devices, clears_first) in [(1, false), (1, true), (2, false)] {
        let (mut graph, program) = graph();
        let [x, before] = ["x", "before"].map(|name| graph.output::<u32>(name, [4 * LEN]));
        let (left, flag) = (graph.input::<u32>("left", [1]), graph.buffer::<u32>("flag", [1]));
        graph.fill(x, 0);
        graph.fill(flag, 1);
        let rounds = graph.repeat_while(flag, 150, |graph, _| {
            if clears_first {
                graph.fill(flag, 0);
            }
            graph.kernel(program, "scale").global([4 * LEN]).args((x.read(), before.overwrite(), 1));
            graph.kernel(program, "count_down").global([1]).args((left.read_write(), flag.overwrite()));
            // The last round goes on after its flag is clear.
            graph.kernel(program, "add").global([4 * LEN]).args((x.read_write(), 1));
        });
        rounds.name("rounds");
        let mut pipeline = runtime(devices).compile(&graph).unwrap();
        for rounds in [1, 2, 6, 7, 41, 100, 149, 150] {
            pipeline.set(left, &[rounds]).unwrap();
            let traffic = pipeline.run().unwrap().traffic;
            assert_eq!(pipeline.get(x).unwrap(), [rounds; 4 * LEN]);
            assert_eq!(pipeline.get(before).unwrap(), [rounds - 1; 4 * LEN]);
            let flags = traffic.bytes_to_host / 4 - 8 * LEN as u64;
            assert!(flags <= 26 && traffic.launches <= 5 * 5 * u64::from(rounds) / 4, "{traffic:?}");
        }
        pipeline.set(left, &[151]).unwrap();
        let message = pipeline.run().unwrap_err().to_string();
        assert!(message.contains("`rounds`") && message.contains("150 rounds"), "{message}");
    }
}
