//! Deals tiles to hosts in a repeating grid, and runs each node where the tile that it writes is.
//!
//! A tile then crosses the network only to be read, and only to the hosts of a few rows and columns. Any
//! part of the matrix is spread evenly, so the hosts stay level as a factorisation works through it. A
//! list schedule sees neither: it moves a tile whenever that ends one node sooner.

use std::collections::BTreeMap;

use super::model::Model;
use crate::graph::BufferIndex;
use crate::plan::dag::Dag;
use crate::plan::ir::WorkId;
use crate::types::Site;

/// The nodes that write one tile, and the microseconds of a run that they take.
#[derive(Default)]
struct TileWriters {
    nodes: Vec<usize>,
    micros: f64,
}

/// The site of each node and the order to issue them in, if there are several hosts and most of the work
/// writes tiles. The other nodes go where `otherwise` has them.
pub(super) fn cyclic(model: &Model<'_>, otherwise: &[Option<Site>]) -> Option<(Vec<Option<Site>>, Vec<f64>)> {
    let work = model.judge.work;
    let machine = model.judge.machine;
    let choices = model.choices;
    let hosts: Vec<_> =
        (0..machine.hosts).map(|host| machine.devices_of(host)).filter(|own| !own.is_empty()).collect();
    if hosts.len() < 2 {
        return None;
    }
    let mut writers = BTreeMap::<BufferIndex, TileWriters>::new();
    let mut rest = 0.0;
    for node in choices.free().ones() {
        let mut written = work.accesses(WorkId(node as u32)).iter().filter(|access| access.mode.writes());
        match written.find(|access| work.buffer(access.buffer).tile_of().is_some()) {
            Some(access) => {
                let tile = writers.entry(access.buffer).or_default();
                tile.micros += model.work(node);
                tile.nodes.push(node);
            }
            None => rest += model.work(node),
        }
    }
    if writers.values().map(|tile| tile.micros).sum::<f64>() <= rest {
        return None;
    }

    let mut tiles: Vec<_> = writers.into_iter().collect();
    tiles.sort_by(|(_, a), (_, b)| b.micros.total_cmp(&a.micros));
    let (mut sites, mut loads) = (otherwise.to_vec(), vec![0.0; machine.devices.len()]);
    for (tile, TileWriters { nodes, .. }) in tiles {
        let tiling = work.buffer(work.buffer(tile).tile_of()?).tiling()?;
        let own = hosts[owner(&tiling.position(tile), &tiling.grid, hosts.len())].clone();
        let load = |device: usize| {
            let cost = |&node: &usize| model.weights[node] * model.cost(node, Site::Device(device as u16));
            (loads[device] + nodes.iter().map(cost).sum::<f64>(), device)
        };
        let (load, device) = own.map(load).min_by(|a, b| a.0.total_cmp(&b.0))?;
        loads[device] = load;
        let site = Site::Device(device as u16);
        let able = nodes.into_iter().filter(|&node| choices.sites(node).binary_search(&site).is_ok());
        able.for_each(|node| sites[node] = Some(site));
    }
    let starts = latest_starts(model, &sites);
    Some((sites, starts))
}

/// Which of `hosts` has the tile at a position in a grid.
fn owner(position: &[usize], grid: &[usize], hosts: usize) -> usize {
    let across: usize = grid.iter().skip(1).product();
    let (row, column) = match position.split_first() {
        Some((&row, rest)) => {
            (row, rest.iter().zip(&grid[1..]).fold(0, |flat, (at, count)| flat * count + at))
        }
        None => (0, 0),
    };
    let down = grid.first().copied().unwrap_or(1);
    // The hosts' grid is the squarest that the tiles fill, and taller than wide if it can be.
    let widths = (1..=hosts).filter(|width| hosts.is_multiple_of(*width));
    let filled = |width: usize| down.min(hosts / width) * across.min(width);
    let width = widths.min_by_key(|&width| (hosts - filled(width), width + hosts / width)).unwrap_or(1);
    // Going there and back keeps the hosts level where work grows along an axis.
    let deal = |at: usize, count: usize| (at % (2 * count)).min(2 * count - 1 - at % (2 * count));
    deal(row, hosts / width) * width + deal(column, width)
}

/// The latest that each node could start if devices were free, which puts the critical path first.
fn latest_starts(model: &Model<'_>, sites: &[Option<Site>]) -> Vec<f64> {
    let dag = Dag::of(model.judge.work, model.judge.work.node_ids());
    let cost = |id: WorkId| sites[id.index()].map_or(0.0, |site| model.cost(id.index(), site));
    // For each vertex, the longest path from its start to the end.
    let mut remaining = vec![0.0_f64; dag.len()];
    for vertex in dag.vertices().rev() {
        remaining[vertex as usize] += dag.node(vertex).map_or(0.0, cost);
        for pred in dag.preds(vertex) {
            remaining[pred as usize] = remaining[pred as usize].max(remaining[vertex as usize]);
        }
    }
    let longest = remaining.iter().copied().fold(0.0, f64::max);
    dag.nodes().map(|(_, vertex)| longest - remaining[vertex as usize]).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::owner;

    #[test]
    fn a_row_or_a_column_of_tiles_is_on_few_hosts_and_every_host_has_its_share() {
        let hosts = |tiles: &mut dyn Iterator<Item = [usize; 2]>| {
            tiles.map(|at| owner(&at, &[24, 24], 12)).collect::<BTreeSet<_>>().len()
        };
        assert_eq!(hosts(&mut (0..24).map(|column| [5, column])), 3);
        assert_eq!(hosts(&mut (0..24).map(|row| [row, 5])), 4);
        assert_eq!(hosts(&mut (0..12).map(|at| [20 + at / 3, 21 + at % 3])), 12);
        for grid in [[12, 1], [1, 12]] {
            let all = (0..12).map(|at| owner(&[at % grid[0], at % grid[1]], &grid, 12));
            assert_eq!(all.collect::<BTreeSet<_>>().len(), 12);
        }
    }
}
