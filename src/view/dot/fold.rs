//! Folds a large drawing into groups of like vertices, so that Graphviz lays it out in seconds.
//!
//! A group is the vertices of one cluster, shape and family of names within one band of depths. Bands
//! are widened, and then names and clusters are ignored, until few enough groups are left.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::drawing::{Drawing, Edge, Shape, Vertex};
use crate::view::analysis::add;
use crate::view::words;

/// A drawing with more vertices than this is folded.
pub(super) const MOST_VERTICES: usize = 120;
const MOST_GROUPS: usize = 40;
const MOST_BANDS: u32 = 12;
const MOST_EDGES: usize = 300;
const MOST_FOLDED_EDGES: usize = 100;

/// What vertices must have in common to be folded together, besides their shape.
#[derive(Clone, Copy)]
struct Likeness {
    family: bool,
    /// How many levels of clusters are kept.
    nesting: usize,
    bands: u32,
}

impl Drawing {
    pub(super) fn fold(&mut self) {
        let large = self.vertices.len() > MOST_VERTICES;
        if large {
            self.merge_vertices();
        }
        self.merge_edges(large);
        let most = if large { MOST_FOLDED_EDGES } else { MOST_EDGES };
        if self.edges.len() > most {
            // Each vertex keeps its heaviest edge in, so that nothing seems to wait for nothing.
            self.edges.sort_by_key(|edge| (!edge.critical, Reverse(edge.count), edge.to.abs_diff(edge.from)));
            let mut reached = vec![false; self.vertices.len()];
            let (first, rest): (Vec<_>, Vec<_>) = self
                .edges
                .drain(..)
                .partition(|edge| !std::mem::replace(&mut reached[edge.to as usize], true));
            self.edges = first.into_iter().chain(rest).collect();
            let hidden: usize = self.edges.drain(most..).map(|edge| edge.count).sum();
            self.caption.push(format!("Left out: {}.", words::count(hidden, "edge")));
        }
    }

    fn merge_vertices(&mut self) {
        let (depths, families) = (self.depths(), self.families());
        let levels = [(true, usize::MAX), (true, 1), (false, 1), (false, 0)];
        let attempts = levels.into_iter().flat_map(|(family, nesting)| {
            [MOST_BANDS, MOST_BANDS / 2, MOST_BANDS / 4, 1].map(|bands| Likeness { family, nesting, bands })
        });
        let (likeness, groups) = (attempts.into_iter())
            .find_map(|likeness| Some((likeness, self.groups(likeness, &depths, &families)?)))
            .expect("there are fewer shapes than groups");

        let mut merged: Vec<(Vertex, usize, usize)> = Vec::new();
        let all = self.vertices.len();
        for (mut vertex, &group) in std::mem::take(&mut self.vertices).into_iter().zip(&groups) {
            if let Some((first, count, common)) = merged.get_mut(group as usize) {
                first.critical |= vertex.critical;
                add(&mut first.time, vertex.time);
                add(&mut first.bytes, vertex.bytes);
                let same = first.name.bytes().zip(vertex.name.bytes()).take_while(|(a, b)| a == b).count();
                (*count, *common) = (*count + 1, same.min(*common));
            } else {
                vertex.cluster = self.outer(vertex.cluster, likeness.nesting);
                merged.push((vertex, 1, usize::MAX));
            }
        }
        for (mut vertex, count, common) in merged {
            if count > 1 {
                let time = Some(vertex.time).filter(|&time| time > 0).map(words::time);
                let bytes =
                    Some(vertex.bytes).filter(|&bytes| bytes > 0).map(|it| format!(", {}", words::bytes(it)));
                vertex.details =
                    vec![format!("{} folded{}", words::number(count), bytes.unwrap_or_default())];
                vertex.details.extend(time.map(|time| format!("{time} in all")));
                vertex.name = family_name(&vertex.name, common);
                vertex.plural = true;
            }
            self.vertices.push(vertex);
        }
        for edge in &mut self.edges {
            (edge.from, edge.to) = (groups[edge.from as usize], groups[edge.to as usize]);
        }
        self.caption.push(format!("{} are folded into {}.", words::count(all, "node"), self.vertices.len()));
    }

    /// Drops edges within a vertex, and makes one of those with the same ends.
    fn merge_edges(&mut self, count: bool) {
        let (mut merged, mut known) = (Vec::<Edge>::new(), FxHashMap::default());
        for edge in self.edges.drain(..).filter(|edge| edge.from != edge.to) {
            let at = *known.entry((edge.from, edge.to)).or_insert(merged.len());
            match merged.get_mut(at) {
                Some(first) => {
                    first.count += usize::from(count && first.original != edge.original);
                    first.critical |= edge.critical;
                }
                None => merged.push(edge),
            }
        }
        self.edges = merged;
    }

    /// The group of each vertex, numbered in order of appearance. `None` if there are too many.
    fn groups(&self, likeness: Likeness, depths: &[u32], families: &[u32]) -> Option<Vec<u32>> {
        let width = (depths.iter().max().unwrap_or(&0) + 1).div_ceil(likeness.bands);
        let mut known = FxHashMap::default();
        let group = |(id, vertex): (usize, &Vertex)| {
            let family = likeness.family.then_some(families[id]);
            let key =
                (self.outer(vertex.cluster, likeness.nesting), vertex.shape, family, depths[id] / width);
            let next = known.len() as u32;
            Some(*known.entry(key).or_insert(next)).filter(|&group| (group as usize) < MOST_GROUPS)
        };
        self.vertices.iter().enumerate().map(group).collect()
    }

    /// The cluster around `cluster` that is at most `nesting` deep.
    fn outer(&self, cluster: Option<u32>, nesting: usize) -> Option<u32> {
        let path = || std::iter::successors(cluster, |&id| self.clusters[id as usize].parent);
        path().nth(path().count().saturating_sub(nesting))
    }

    /// The length of the longest path to each vertex, not counting joins. One that waits for nothing is
    /// put just before the first that waits for it.
    fn depths(&mut self) -> Vec<u32> {
        self.edges.sort_by_key(|edge| edge.to);
        let mut depths = vec![0; self.vertices.len()];
        for &Edge { from, to, .. } in &self.edges {
            let step = u32::from(self.vertices[from as usize].shape != Shape::Join);
            depths[to as usize] = depths[to as usize].max(depths[from as usize] + step);
        }
        let mut first_use = vec![u32::MAX; depths.len()];
        for &Edge { from, to, .. } in self.edges.iter().filter(|edge| depths[edge.from as usize] == 0) {
            first_use[from as usize] = first_use[from as usize].min(depths[to as usize].saturating_sub(1));
        }
        depths
            .into_iter()
            .zip(first_use)
            .map(|(depth, late)| if late == u32::MAX { depth } else { late })
            .collect()
    }

    /// For each vertex, a number that it shares with those whose names differ only in digits.
    fn families(&self) -> Vec<u32> {
        let mut known = FxHashMap::<String, u32>::default();
        let family = |vertex: &Vertex| {
            let next = known.len() as u32;
            *known.entry(vertex.name.replace(|c: char| c.is_ascii_digit() || c == '#', "")).or_insert(next)
        };
        self.vertices.iter().map(family).collect()
    }
}

/// A name for vertices that have the first `common` bytes of `first` in common.
fn family_name(first: &str, common: usize) -> String {
    let Some((end, _)) = first.char_indices().find(|&(at, c)| at + c.len_utf8() > common) else {
        return first.into();
    };
    match first[..end].trim_end_matches(|c: char| c.is_ascii_digit() || "#[, _".contains(c)) {
        stem if stem.len() < 3 => format!("{first}, …"),
        stem if first[stem.len()..].starts_with(['#', '[']) => stem.into(),
        stem => format!("{stem}…"),
    }
}
