//! The tracker against a comparison of every pair of operations.

use fixedbitset::FixedBitSet;

use super::*;
use crate::graph::ReduceOp;

/// The predecessors of every vertex, joins included, and the vertex of each operation.
fn track(operations: &[Vec<Use>]) -> (Vec<Vec<usize>>, Vec<usize>) {
    let mut tracker = Tracker::new(0);
    let mut preds = Vec::new();
    let mut vertices = Vec::new();
    for uses in operations {
        let mut found = Vec::new();
        tracker.conflicts(uses, &mut found, &mut |_, ids: &[usize]| {
            preds.push(ids.to_vec());
            preds.len() - 1
        });
        tracker.record(uses, &preds.len());
        vertices.push(preds.len());
        preds.push(found);
    }
    (preds, vertices)
}

fn ancestors(preds: &[Vec<usize>]) -> Vec<FixedBitSet> {
    let mut all: Vec<FixedBitSet> = Vec::new();
    for list in preds {
        let mut set = FixedBitSet::with_capacity(preds.len());
        for &pred in list {
            set.insert(pred);
            set.union_with(&all[pred]);
        }
        all.push(set);
    }
    all
}

#[test]
fn paths_are_exactly_those_that_conflicts_imply() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let len = rng.usize(1..70);
        let reads = rng.f64();
        let mut random_use = || {
            let (a, b) = if rng.u8(..4) == 0 { (0, len) } else { (rng.usize(..=len), rng.usize(..=len)) };
            let b = if rng.bool() { b } else { (a + 1).min(len) };
            let effect = if rng.f64() < reads { Effect::Read } else { Effect::Write };
            Use { key: rng.usize(..3) * rng.usize(..3) * 40, len, range: a.min(b)..a.max(b), effect }
        };
        let operations: Vec<Vec<Use>> =
            (0..90).map(|n| (0..=n % 2).map(|_| random_use()).collect()).collect();
        let conflict = |a: &Use, b: &Use| {
            let overlap = a.key == b.key && a.range.start.max(b.range.start) < a.range.end.min(b.range.end);
            overlap && (a.effect, b.effect) != (Effect::Read, Effect::Read)
        };
        let clash =
            |a: usize, b: usize| operations[a].iter().any(|a| operations[b].iter().any(|b| conflict(a, b)));
        let pairs: Vec<_> = (0..90).map(|b| (0..b).filter(|&a| clash(a, b)).collect()).collect();

        let (preds, vertices) = track(&operations);
        let found = ancestors(&preds);
        let wanted = ancestors(&pairs);
        for (a, b) in (0..90).flat_map(|b| (0..b).map(move |a| (a, b))) {
            assert_eq!(found[vertices[b]][vertices[a]], wanted[b][a], "seed {seed}: {a} before {b}");
        }
    }
}

#[test]
fn many_readers_and_many_ranges_make_few_edges() {
    let n = 2000;
    let one = |range, effect| vec![Use { key: 0, len: n, range, effect }];
    let writers = (0..n).map(|i| one(i..i + 1, Effect::Write));
    let readers = (0..n).map(|_| one(0..n, Effect::Read));
    let prefixes = (0..n).flat_map(|i| [one(i..i + 1, Effect::Write), one(0..i, Effect::Read)]);
    let operations: Vec<_> = writers.clone().chain(readers).chain(writers).chain(prefixes).collect();
    let edges: usize = track(&operations).0.iter().map(Vec::len).sum();
    assert!(edges < 12 * operations.len(), "{edges} edges");
}

#[test]
fn pruning_forgets_only_what_is_over() {
    let mut tracker = Tracker::new(1);
    let mut found = Vec::new();
    let one = |range, effect| [Use { key: 0, len: 64, range, effect }];
    tracker.record(&one(0..64, Effect::Write), &0);
    for id in 1..1000 {
        tracker.record(&one(id % 7..64, Effect::Read), &id);
        assert!(tracker.prune(0, &|old| old + 2 > id) <= 70);
    }
    tracker.conflicts(&one(0..64, Effect::Write), &mut found, &mut |_, _: &[usize]| unreachable!());
    found.sort_unstable();
    found.dedup();
    assert_eq!((found, tracker.prune(0, &|_| false)), (vec![998, 999], 0));
}

#[test]
fn reductions_commute_between_a_writer_and_a_reader() {
    let one = |effect| vec![Use { key: 0, len: 4, range: 0..4, effect }];
    let [add, max] = [ReduceOp::Add, ReduceOp::Max].map(Effect::Reduce);
    let (preds, at) = track(&[Effect::Write, add, add, max, Effect::Read].map(one));
    let before = ancestors(&preds);
    assert!(before[at[1]][at[0]] && before[at[2]][at[0]] && !before[at[2]][at[1]]);
    assert!(before[at[3]][at[1]] && before[at[3]][at[2]] && before[at[4]][at[3]]);
}
