//! The pool on real threads. A test that fails here hangs or sets a flag, as tasks may not unwind.

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::prelude::*;

use super::schedule::LaneSchedule;
use super::tuner::{RunMode, Tuner};
use super::{Pool, Replay, thread_index};
use crate::types::Adjacency;

fn replay(preds: &[&[u32]], waiting: &[u32]) -> Replay {
    Replay::new(Arc::new(preds.iter().map(|row| row.iter().copied()).collect()), waiting.to_vec())
}

fn independent(tasks: usize) -> Replay {
    replay(&vec![&[][..]; tasks], &[])
}

fn random_dag(rng: &mut fastrand::Rng, tasks: u32) -> Adjacency {
    let reach = rng.u32(1..60);
    let mut row = |task: u32| {
        let count = if task == 0 { 0 } else { rng.usize(..4) };
        let mut row: Vec<u32> = (0..count).map(|_| rng.u32(task.saturating_sub(reach)..task)).collect();
        row.sort_unstable();
        row.dedup();
        row
    };
    (0..tasks).map(&mut row).collect()
}

fn burn(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

fn await_flag(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs a random DAG several times while its costs change, and checks the order of its tasks.
fn check_random_dag(pool: &Pool, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let tasks = rng.u32(..600);
    let preds = Arc::new(random_dag(&mut rng, tasks));
    let waiting = (0..tasks).filter(|_| seed.is_multiple_of(4) && rng.u8(..10) == 0).collect();
    let mut replay = Replay::new(Arc::clone(&preds), waiting);
    let runs: Vec<AtomicU32> = (0..tasks).map(|_| AtomicU32::new(0)).collect();
    let in_order = AtomicBool::new(true);
    for round in 0..8 {
        let cost = Duration::from_micros(rng.u64(..3));
        let slow = rng.u32(..=2 * tasks);
        replay.run(pool, &|task| {
            let is_ready = preds.row(task).iter().all(|&pred| runs[pred as usize].load(Relaxed) == round + 1);
            burn(cost);
            if task == slow {
                thread::sleep(Duration::from_millis(3));
            }
            in_order.fetch_and(is_ready && runs[task as usize].fetch_add(1, Relaxed) == round, Relaxed);
        });
        assert!(in_order.load(Relaxed), "seed {seed}");
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == round + 1), "seed {seed}");
    }
}

#[test]
fn every_task_runs_once_after_its_predecessors() {
    for threads in [1, 2, 5] {
        let pool = Pool::new(threads).unwrap();
        (0..12).for_each(|seed| check_random_dag(&pool, seed));
    }
}

#[test]
fn several_callers_share_a_pool() {
    let pool = &Pool::new(3).unwrap();
    thread::scope(|scope| {
        for caller in 0..4 {
            scope.spawn(move || (0..4).for_each(|seed| check_random_dag(pool, 100 + 4 * caller + seed)));
        }
    });
}

#[test]
fn a_task_may_run_another_dag_or_use_rayon() {
    for threads in [1, 3] {
        let pool = Pool::new(threads).unwrap();
        let sum = AtomicU32::new(0);
        independent(6).run(&pool, &|_| {
            replay(&[&[], &[], &[0], &[1, 2]], &[1]).run(&pool, &|_| {
                thread::sleep(Duration::from_millis(1));
                sum.fetch_add((0..100u32).into_par_iter().sum(), Relaxed);
            });
        });
        assert_eq!(sum.into_inner(), 6 * 4 * 4950);
    }
}

#[test]
fn a_task_that_was_cheap_may_block_on_a_later_one() {
    for (threads, cost) in [(1, 0), (2, 0), (2, 2)] {
        let pool = Pool::new(threads).unwrap();
        let mut replay = independent(300);
        (0..9).for_each(|_| replay.run(&pool, &|_| burn(Duration::from_micros(cost))));
        let others = AtomicU32::new(0);
        let all_done = AtomicBool::new(false);
        replay.run(&pool, &|task| match task {
            40 => await_flag(&all_done),
            _ => _ = all_done.fetch_or(others.fetch_add(1, SeqCst) == 298, SeqCst),
        });
        assert_eq!(others.into_inner(), 299);
    }
}

#[test]
fn more_tasks_may_block_than_there_are_threads() {
    let barrier = Barrier::new(5);
    let leaders = AtomicU32::new(0);
    independent(5).run(&Pool::new(2).unwrap(), &|_| {
        leaders.fetch_add(barrier.wait().is_leader().into(), SeqCst);
    });
    assert_eq!(leaders.into_inner(), 1);
}

#[test]
fn costly_tasks_use_every_thread_in_the_first_run_and_no_more() {
    let running = AtomicU32::new(0);
    let most = AtomicU32::new(0);
    independent(60).run(&Pool::new(3).unwrap(), &|_| {
        most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::sleep(Duration::from_millis(5));
        running.fetch_sub(1, SeqCst);
    });
    assert_eq!(most.into_inner(), 3);
}

#[test]
fn waits_overlap_each_other_and_the_computing() {
    let barrier = Barrier::new(9);
    let leaders = AtomicU32::new(0);
    replay(&[&[][..]; 9], &[0, 1, 2, 3, 5, 6, 7, 8]).run(&Pool::new(1).unwrap(), &|_| {
        leaders.fetch_add(barrier.wait().is_leader().into(), SeqCst);
    });
    assert_eq!(leaders.into_inner(), 1);
}

#[test]
fn a_wait_with_nothing_beside_it_stays_on_the_caller() {
    let threads = Mutex::new(HashSet::new());
    replay(&[&[], &[0], &[1], &[2], &[3], &[3]], &[1, 3]).run(&Pool::new(4).unwrap(), &|task| {
        if task < 5 {
            thread::sleep(Duration::from_millis(2));
            threads.lock().insert(thread_index());
        }
    });
    assert_eq!(threads.into_inner(), HashSet::from([thread_index()]));
}

#[test]
fn lanes_hold_every_task_once_in_ascending_order() {
    let mut rng = fastrand::Rng::with_seed(1);
    for threads in [1, 2, 7, 16, 200] {
        let LaneSchedule { lane_of, lanes } = LaneSchedule::new(&random_dag(&mut rng, 500), threads);
        assert!(lanes.len() <= threads);
        for (lane, tasks) in lanes.iter().enumerate() {
            assert!(
                tasks.iter().copied().eq((0..500).filter(|&task| lane_of[task as usize] as usize == lane))
            );
        }
        assert_eq!(lanes.iter().map(Vec::len).sum::<usize>(), 500);
    }
}

#[test]
fn a_stencil_as_wide_as_the_pool_gives_each_lane_one_task_a_row() {
    let row =
        |task: u32| (15..18).filter(move |_| task >= 16).map(move |x| task / 16 * 16 - 16 + (task + x) % 16);
    let LaneSchedule { lanes, .. } = LaneSchedule::new(&(0..1600).map(row).collect(), 16);
    assert!(lanes.iter().all(|tasks| tasks.iter().map(|task| task / 16).eq(0..100)));
}

#[test]
fn the_tuner_settles_on_the_fastest_mode_as_costs_change() {
    let mut tuner = Tuner::new(10_000);
    let phases = [
        ([5.0, 40.0, 150.0], RunMode::Solo),
        ([1000.0, 90.0, 300.0], RunMode::Lanes),
        ([3000.0, 900.0, 400.0], RunMode::Stealing),
        ([100.0, 150.0, 190.0], RunMode::Solo),
        ([1e6, 1e5, 1e5], RunMode::Stealing),
        ([5.0, 40.0, 150.0], RunMode::Solo),
    ];
    for (paces, fastest) in phases {
        let wins = (0..100).filter(|_| {
            let mode = tuner.choose();
            tuner.record(mode, paces[mode as usize]);
            tuner.end_run();
            mode == fastest
        });
        assert!(wins.count() >= 90, "{paces:?}");
    }
}
