//! Nodes use one tile or the whole buffer, in any mix.

use crate::support::{graph, runtime};

#[test]
fn tiles_updated_on_alternating_devices_are_seen_by_a_reader_of_the_whole() {
    // Neither axis divides evenly, so the tiles have four shapes.
    let (rows, columns) = (5, 7);
    let (mut graph, program) = graph();
    let (m, out) = (graph.buffer::<u32>("m", [rows, columns]), graph.output::<u32>("out", [rows, columns]));
    let tiles = graph.tile(m, [2, 2]);
    graph.kernel(program, "iota").global([rows * columns]).args((m.overwrite(), 0)).device(0);
    for (index, (i, j)) in [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().enumerate() {
        let args = (tiles.at([i, j]).read_write(), 100 * (index + 1));
        graph
            .kernel(program, "add")
            .global([tiles.extent(0, i) * tiles.extent(1, j)])
            .args(args)
            .device(index % 2);
    }
    graph.kernel(program, "scale").global([rows * columns]).args((m.read(), out.overwrite(), 1)).device(1);

    let tile = |at: usize| 2 * (at / columns / 3) + at % columns / 4;
    let expected: Vec<_> = (0..rows * columns).map(|at| (at + 100 * (tile(at) + 1)) as u32).collect();
    let mut pipeline = runtime(2).compile(&graph).unwrap();
    for _ in 0..3 {
        pipeline.run().unwrap();
        assert_eq!(pipeline.get(out).unwrap(), expected);
    }
}

#[test]
fn only_the_tiles_that_a_device_uses_go_to_it() {
    let (mut graph, program) = graph();
    let m = graph.input::<u32>("m", [64, 64]);
    graph.mark_output(m);
    let corner = graph.tile(m, [2, 2]).at([1, 1]);
    graph.kernel(program, "add").global([1024]).args((corner.read_write(), 1));
    let mut pipeline = runtime(1).compile(&graph).unwrap();
    pipeline.set(m, &[7; 4096]).unwrap();
    let traffic = pipeline.run().unwrap().traffic;
    assert_eq!([traffic.bytes_to_devices, traffic.bytes_to_host], [4096; 2]);
    assert_eq!(pipeline.get(corner).unwrap(), [8; 1024]);
    assert_eq!(pipeline.get(m).unwrap()[32 * 64 + 31..][..2], [7, 8]);
}
