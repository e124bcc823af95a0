//! Several ranks give what one machine gives. Each test starts itself again under `tests/mpirun`.

#[cfg(feature = "cli")]
mod command;
mod failures;
mod refusals;
mod scaling;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use clflow::plan::Split;
use clflow::run::{Cluster, RuntimeBuilder};
use clflow::{Error, Graph, Options, ReduceOp, Runtime, view};
use fastrand::Rng;
use serde_json::Value;

use crate::overlap::simulate;
use crate::random::generate::generate;
use crate::random::overlap::compare_overlapped;
use crate::random::update::compare_updates;
use crate::random::{compare_on_rank, options};
use crate::support::{builder, graph, rounds};
use crate::update::Stages;

const MPIRUN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpirun");

/// Runs the calling test on each of these numbers of ranks.
fn on_ranks(counts: &[usize], test: impl FnOnce(&Cluster)) {
    in_processes(counts, || test(&Cluster::join().unwrap()));
}

/// As [`on_ranks`], for a test that joins the cluster itself.
fn in_processes(counts: &[usize], test: impl FnOnce()) {
    if std::env::var_os("CLFLOW_TEST_RANK").is_some() {
        return test();
    }
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    for &ranks in counts {
        let mut command = Command::new(MPIRUN);
        command.args(["-n", &ranks.to_string()]).arg(&program).args(["--exact", thread.name().unwrap()]);
        let output = command.arg("--nocapture").env("CLFLOW_TEST_RANK", "1").output().unwrap();
        let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let passed = output.status.success() && out.matches("1 passed").count() == ranks;
        assert!(passed, "on {ranks} ranks, {}:\n{out}{err}", output.status);
    }
}

/// One device a rank, so that a device's index is its rank.
fn together(cluster: &Cluster) -> RuntimeBuilder {
    builder(1).cluster(cluster)
}

fn runtime(cluster: &Cluster) -> Runtime {
    together(cluster).build().unwrap()
}

/// The bytes of this process that are in memory.
#[cfg(target_os = "linux")]
fn resident() -> usize {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096
}

fn random_graphs(cluster: &Cluster) {
    // Rank 1 has two devices.
    let (rank, devices) = (cluster.rank(), cluster.ranks() + 1);
    let builder = builder(1 + usize::from(rank == 1));
    for seed in (0..rounds(30)).map(|round| 2 * round + cluster.ranks() as u64) {
        let mut rng = Rng::with_seed(!seed);
        let cluster = cluster.clone().network(1e3, rng.f64() * 10.0);
        let runtime =
            builder.clone().cluster(&cluster).threads(rng.usize(1..4) + rank).options(options(&mut rng));
        compare_on_rank(rank, &runtime.build().unwrap(), generate(seed, devices), &mut rng, seed);
    }
}

#[test]
fn random_graphs_give_the_results_of_running_in_order_on_two_ranks() {
    on_ranks(&[2], random_graphs);
}

#[test]
fn random_graphs_give_the_results_of_running_in_order_on_three_ranks() {
    on_ranks(&[3], random_graphs);
}

#[test]
fn updates_redo_only_what_has_changed_on_two_ranks() {
    on_ranks(&[2], |cluster| {
        let stages = Stages::new(9, 2);
        let mut pipeline = runtime(cluster).compile(&stages.graph).unwrap();
        assert_eq!(stages.slide(&mut pipeline, &[7, 9]), [3, 1]);
        (0..rounds(20)).for_each(|seed| compare_updates(cluster.rank(), together(cluster), 2, seed));
    });
}

#[test]
fn values_and_used_rows_reach_every_rank() {
    on_ranks(&[2], |cluster| crate::values::compacts(&runtime(cluster), 1));
}

#[test]
fn snapshots_overlap_the_steps_on_either_rank() {
    on_ranks(&[2], |cluster| {
        (0..2).for_each(|device| simulate(&runtime(cluster), device, cluster.rank()));
        (0..rounds(15)).for_each(|seed| compare_overlapped(cluster.rank(), together(cluster), 2, seed));
    });
}

#[test]
fn data_goes_straight_between_two_ranks_and_host_nodes_run_where_they_are_pinned() {
    on_ranks(&[3], |cluster| {
        let ((mut graph, program), rank) = (graph(), cluster.rank() as u32);
        let (x, seen) = (graph.buffer::<u32>("x", [1024]), graph.output::<u32>("seen", [3]));
        let fired = Arc::new(AtomicUsize::new(0));
        graph.kernel(program, "iota").global([1024]).args((x.overwrite(), 0)).device(1);
        let (counter, args) = (fired.clone(), (x.read(), seen.overwrite().range(0..2)));
        let pinned = graph.host("pinned", args, move |(x, seen)| {
            let _: () = seen.copy_from_slice(&[rank, x[1023]]);
            Ok(())
        });
        pinned.device(2).on_complete(move |_| _ = counter.fetch_add(1, SeqCst));
        graph.host("free", seen.overwrite().range(2..3), move |seen| {
            let _: () = seen[0] = rank;
            Ok(())
        });
        let mut pipeline = runtime(cluster).compile(&graph).unwrap();
        assert!(matches!(pipeline.get(seen), Err(Error::Cluster(_))));

        let traffic = pipeline.run().unwrap().traffic;
        assert_eq!(pipeline.get(seen).unwrap(), [2, 1023, 0]);
        assert_eq!((traffic.bytes_between_hosts, traffic.launches_per_device), (4096 + 8, vec![0, 1, 0]));
        assert_eq!(fired.load(SeqCst), usize::from(rank == 0));
    });
}

#[test]
fn loops_branches_and_reductions_span_ranks_and_only_the_first_ranks_inputs_count() {
    on_ranks(&[1, 2, 3], |cluster| {
        let ((mut graph, program), last) = (graph(), cluster.ranks() - 1);
        let (left, flag) = (graph.input::<u32>("left", [1]), graph.buffer::<u32>("flag", [1]));
        let (x, sum) = (graph.buffer::<u32>("x", [8]), graph.output::<u32>("sum", [1]));
        graph.fill(flag, 1);
        graph.fill(sum, 0);
        graph.repeat_while(flag, 100, |graph, _| {
            graph.kernel(program, "iota").global([8]).args((x.overwrite(), 0)).device(last);
            for device in 0..=last {
                graph
                    .kernel(program, "total")
                    .global([8])
                    .args((x.read(), sum.reduce(ReduceOp::Add)))
                    .device(device);
            }
            graph.kernel(program, "count_down").global([1]).args((left, flag.overwrite())).device(last);
        });
        graph.when(sum, |graph| _ = graph.kernel(program, "add").global([1]).args((sum, 1)).device(last));
        let runtime = runtime(cluster);
        let mut pipelines = [runtime.compile(&graph).unwrap(), runtime.compile(&graph).unwrap()];
        for (pipeline, rounds) in pipelines.iter_mut().zip([5, 9]).filter(|_| cluster.rank() < 2) {
            pipeline.set(left, &[rounds + cluster.rank() as u32]).unwrap();
        }
        for run in pipelines.each_mut().map(|pipeline| pipeline.start().unwrap()) {
            run.wait().unwrap();
        }
        let sums = pipelines.each_ref().map(|pipeline| pipeline.get(sum).unwrap()[0]);
        assert_eq!(sums, [5, 9].map(|rounds| 1 + rounds * 28 * cluster.ranks() as u32));
    });
}

#[test]
fn a_message_can_be_over_two_gibibytes() {
    on_ranks(&[2], |cluster| {
        const LEN: usize = (1 << 28) + 12345;
        // Only the pages that are written take memory on the sending rank.
        let marks = || (0..LEN).step_by(99_991).chain([LEN - 1]);
        let mut graph = Graph::new();
        let (x, wrong) = (graph.buffer::<u64>("x", [LEN]), graph.output::<u64>("wrong", [1]));
        graph
            .host("write", x.overwrite(), move |x| {
                let _: () = marks().for_each(|at| x[at] = !at as u64);
                Ok(())
            })
            .device(1);
        graph.host("check", (x.read(), wrong.overwrite()), move |(x, wrong)| {
            let _: () = wrong[0] = marks().filter(|&at| x[at] != !at as u64).count() as u64;
            Ok(())
        });
        let mut pipeline = runtime(cluster).compile(&graph).unwrap();
        assert_eq!(pipeline.run().unwrap().traffic.bytes_between_hosts, 8 * LEN as u64);
        assert_eq!(pipeline.get(wrong).unwrap(), [0]);
    });
}

#[test]
fn a_thousand_messages_can_wait_at_once_and_none_holds_up_another() {
    on_ranks(&[2], |cluster| {
        let (mut graph, (open, gate)) = (Graph::new(), crossbeam::channel::unbounded());
        let (slow, sum) = (graph.buffer::<u32>("slow", [1000]), graph.output::<u32>("sum", [1]));
        let [there, back] = ["there", "back"].map(|name| graph.buffer::<u32>(name, [1]));
        let held =
            move |slow: &mut [u32]| Ok(gate.recv_timeout(crate::support::PATIENCE).map(|()| slow.fill(1))?);
        graph.host("held", slow.overwrite(), held).device(1);
        for at in 0..1000 {
            graph.host("add", (slow.read().range(at..at + 1), sum.read_write()), |(x, sum)| {
                let _: () = sum[0] += x[0];
                Ok(())
            });
        }
        graph
            .host("there", there.overwrite(), |there| {
                let _: () = there[0] = 1;
                Ok(())
            })
            .device(1);
        graph.host("back", (there.read(), back.overwrite()), |(there, back)| {
            let _: () = back[0] = there[0];
            Ok(())
        });
        graph.host("open", back.read(), move |_| Ok(open.send(())?)).device(1);
        let mut pipeline = together(cluster).threads(2).build().unwrap().compile(&graph).unwrap();
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(sum).unwrap(), [1000]);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_rank_holds_only_the_tiles_that_it_uses() {
    on_ranks(&[2], |cluster| {
        const TILE: usize = 1 << 22;
        let (mut graph, rank) = (Graph::new(), cluster.rank());
        let whole = graph.input::<u32>("whole", [16 * TILE]);
        let tiles = graph.tile(whole, [16]);
        graph.mark_output(whole);
        graph
            .host("double", tiles.at([3]).read_write(), |tile| {
                let _: () = tile[0] *= 2;
                Ok(())
            })
            .device(1);
        let before = resident();
        let mut pipeline = runtime(&cluster.clone().share_outputs(false)).compile(&graph).unwrap();
        pipeline.set_with(whole, |whole| whole.fill(21)).unwrap();
        assert_eq!(pipeline.run().unwrap().traffic.bytes_between_hosts, 2 * 4 * TILE as u64);
        match pipeline.get(tiles.at([3])) {
            Ok(tile) => assert_eq!((rank, &tile[..2]), (0, &[42, 21][..])),
            Err(error) => assert!(rank == 1 && error.to_string().starts_with("only rank 0"), "{error}"),
        }
        assert!(rank == 0 || resident() < before + 8 * 4 * TILE, "{before} bytes grew to {}", resident());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_rank_holds_only_the_tiles_that_it_uses_of_a_data_file() {
    use clflow::file::{Array, Format, Loader};
    const TILE: usize = 1 << 20;
    const GRAPH: &str = r#"
buffers.whole = { type = "u32", tiles = [32] }
buffers.wanted = { type = "u32", shape = [1048576], fill = 21 }
nodes = [{ host = "assert_equal", args = [{ read = "whole", tile = [3] }, { read = "wanted" }], device = 1 }]
"#;
    on_ranks(&[2], |cluster| {
        let (folder, is_first) = (tempfile::tempdir().unwrap(), cluster.rank() == 0);
        let path = cluster.gather(&folder.path().join("whole.npy")).unwrap().remove(0);
        if is_first {
            let bytes = 21u32.to_ne_bytes().repeat(32 * TILE);
            Array::from_bytes(clflow::ElementType::U32, [32 * TILE], bytes).unwrap().save(&path).unwrap();
        }
        cluster.gather(&()).unwrap();
        let (runtime, before) = (runtime(cluster), resident());
        let open = |loader: Loader| {
            // SAFETY: it has no programs.
            unsafe { loader.load("whole", &path).open((GRAPH, Format::Toml)) }.unwrap()
        };
        let document = open(if is_first { Loader::new() } else { Loader::new().shapes_only() });
        let mut pipeline = runtime.compile(document.graph()).unwrap();
        assert_eq!(pipeline.run().unwrap().traffic.bytes_between_hosts, 4 * TILE as u64);
        assert!(is_first || resident() < before + 24 * 4 * TILE, "{before} bytes grew to {}", resident());

        let mut unread = runtime.compile(open(Loader::new().shapes_only()).graph()).unwrap();
        assert!(unread.run().unwrap_err().to_string().contains("`whole`"));
    });
}

#[test]
fn one_profile_covers_all_ranks_on_one_clock() {
    on_ranks(&[3], |cluster| {
        let (mut graph, program) = graph();
        let x = graph.output::<u32>("x", [8]);
        for device in [2, 1, 0] {
            graph
                .kernel(program, "add")
                .name(&format!("on {device}"))
                .global([8])
                .args((x, 1))
                .device(device);
        }
        let options = Options::new().split(Split::Never);
        let mut pipeline =
            together(cluster).options(options).profile(true).build().unwrap().compile(&graph).unwrap();
        (0..2).for_each(|_| _ = pipeline.run().unwrap());
        let Some(profile) = pipeline.take_profile() else { return assert_ne!(cluster.rank(), 0) };
        let trace: Value = serde_json::from_str(&view::trace(&profile)).unwrap();
        let events = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
        let mut events: Vec<_> =
            events.map(|event| (event["ts"].as_f64(), event["name"].as_str().unwrap())).collect();
        events.retain(|(_, name)| name.starts_with("on ") || *name == "send x");
        events.sort_by(|a, b| a.partial_cmp(b).unwrap());
        let names: Vec<_> = events.iter().map(|(_, name)| *name).collect();
        let run = ["on 2", "send x", "on 1", "send x", "on 0"];
        assert_eq!(names, [&run[..], &["send x"], &run].concat());
    });
}

#[test]
fn mpi_is_ended_by_its_main_thread_wherever_the_last_cluster_is_dropped() {
    use std::ffi::{c_int, c_void};
    use std::ptr::null_mut;

    use mpi::ffi;

    static ENDED_ON_MAIN: AtomicUsize = AtomicUsize::new(0);

    /// The first thing that `MPI_Finalize` does is to delete the attributes of `MPI_COMM_SELF`.
    unsafe extern "C" fn on_end(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        let mut is_main = 0;
        // SAFETY: MPI is still usable here.
        unsafe { ffi::MPI_Is_thread_main(&mut is_main) };
        ENDED_ON_MAIN.fetch_add(usize::from(is_main != 0), SeqCst);
        0
    }

    unsafe extern "C" fn never_copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        copies: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes a place for the answer.
        unsafe { copies.write(0) };
        0
    }

    in_processes(&[2], || {
        let first = std::thread::spawn(Cluster::join).join().unwrap().unwrap();
        let second = Cluster::join().unwrap();
        let mut key = 0;
        // SAFETY: MPI has started, and no other thread is calling it.
        unsafe {
            ffi::MPI_Comm_create_keyval(Some(never_copy), Some(on_end), &mut key, null_mut());
            ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, null_mut());
        }
        drop(first);
        assert!(!mpi::environment::is_finalized());
        drop(second);
        assert_eq!(ENDED_ON_MAIN.load(SeqCst), 1);
    });
}

#[test]
fn sizes_follow_the_inputs_of_the_first_rank() {
    on_ranks(&[2], |cluster| {
        let runtime = together(cluster).options(Options::new().split(Split::Always)).build().unwrap();
        crate::sizes::Chain::new().check(&runtime);
    });
}

#[test]
fn a_library_call_is_made_on_the_rank_of_its_device() {
    on_ranks(&[2], |cluster| crate::foreign::check_history(&crate::foreign::history(1), &runtime(cluster)));
}

#[test]
fn random_graphs_follow_their_sizes_on_two_ranks() {
    on_ranks(&[2], |cluster| {
        for seed in 0..rounds(6) {
            let runtime = together(cluster).options(options(&mut Rng::with_seed(!seed)));
            crate::random::sizes::compare(&runtime.build().unwrap(), 2, seed);
        }
    });
}
