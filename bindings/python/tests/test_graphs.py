"""Declaring graphs, and running them."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import NDArray
from support import KERNELS, ROOT, scaler

import clflow


def test_kernels_and_a_host_function_run_and_update() -> None:
    graph = clflow.Graph()
    kernels = graph.program(KERNELS)
    x = graph.input("x", np.float32, ("n",))
    t = graph.buffer("t", np.float32, ("n",))
    y = graph.output("y", np.float32, ("n",))
    total = graph.output("total", np.float64, (1,))
    gain = graph.param("gain", 2.0)

    kernels.scale(("n",), None, x, t, gain)
    kernels.square(("n",), None, t, y)

    def add_up(y: NDArray[np.float32], total: NDArray[np.float64]) -> None:
        total[0] = y.sum()

    graph.host(add_up, y.read(), total.overwrite())

    pipeline = graph.compile()
    first = pipeline.run(x=np.ones(1000, np.float32), gain=3.0)
    assert pipeline.stats.launches in (1, 2)
    second = pipeline.update(gain=4.0)
    assert_array_equal(first["y"], np.full(1000, 9, np.float32), strict=True)
    assert (first["total"][0], second["total"][0]) == (9000, 16000)
    assert_array_equal(pipeline.inspect("t"), np.full(1000, 4))
    pipeline.update()
    assert pipeline.stats.launches == 0


def test_values_last_and_sizes_follow_the_inputs() -> None:
    pipeline = scaler().compile()
    assert_array_equal(pipeline.run(x=[1, 2], gain=3)["y"], [3, 6])
    assert_array_equal(pipeline.run()["y"], [3, 6])
    assert_array_equal(pipeline.run(x=[1, 2, 3])["y"], [3, 6, 9])
    assert_array_equal(pipeline.instance().run(x=[5])["y"], [10])


def test_sizes_ranges_and_scalars_may_be_expressions() -> None:
    graph = clflow.Graph()
    n = graph.size("n")
    x = graph.input("x", np.int32, n)
    y = graph.output("y", np.int32, "n + floor(n / 2)")
    graph.fill(y, -1)
    graph.copy(x.read(1), y, at=n // 2)
    graph.fill(y.overwrite(0, 1), 10 * n)
    assert_array_equal(graph.compile().run(x=[1, 2, 3, 4])["y"], [40, -1, 2, 3, 4, -1])


@pytest.mark.parametrize(("a", "b"), [(13, 2), (-13, 3), (0, 0), (2**60 + 7, 1)])
@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a**b,
        lambda a, b: 3**b,
        lambda a, b: a << b,
        lambda a, b: 5 << b,
        lambda a, b: a >> b,
        lambda a, b: a >> 2,
        lambda a, b: -99 >> b,
        lambda a, b: abs(a),
        lambda a, b: abs(b - 2.5),
        lambda a, b: ((a > 0) & (b > 1)) | (a == 0),
        lambda a, b: True & (a > 0),
    ],
)
def test_an_expression_has_the_value_that_python_gives(
    formula: Callable[[Any, Any], Any], a: int, b: int
) -> None:
    seen: list[float] = []
    graph = clflow.Graph()
    graph.host(seen.append, formula(graph.param("a", a), graph.data("b", [b]).value()))
    graph.compile().run()
    assert seen == [formula(a, b)]


def test_a_name_that_no_input_has_is_given_as_a_keyword() -> None:
    graph = clflow.Graph()
    graph.fill(graph.output("y", np.uint8, ("rows", 2)), "rows")
    assert_array_equal(graph.compile().run(rows=3)["y"], np.full((3, 2), 3))


def test_loops_and_branches_are_with_blocks() -> None:
    graph = clflow.Graph()
    kernels = graph.program(KERNELS)
    x = graph.output("x", np.int32, 1)
    with (
        graph.repeat(graph.param("rounds", 5), start=9, step=-2) as i,
        graph.when((i > 4) & (i != 7)) as branch,
    ):
        kernels.add(1, None, x, 100 * i)
        branch.otherwise()
        kernels.add(1, None, x, 1)
    with graph.repeat_while(x.value() % 10 != 0, max_rounds=10):
        kernels.add(1, None, x, 1)
    assert graph.compile().run()["x"] == 1410


def test_a_count_in_a_buffer_gives_a_launch_and_the_rows_returned() -> None:
    graph = clflow.Graph()
    count = graph.input("count", np.int32, 1)
    found = graph.output("found", np.int32, (5, 2), used=count.value())
    graph.fill(found, 0)
    graph.program(KERNELS).add(2 * count.value(), None, found, "value(count)")
    pipeline = graph.compile()
    assert pipeline.run(count=[2])["found"].tolist() == [[2, 2], [2, 2]]
    assert [frame["found"].shape for frame in pipeline.frames([{"count": [3]}, {"count": [0]}])] == [
        (3, 2),
        (0, 2),
    ]


def test_every_kind_of_argument_reaches_a_kernel() -> None:
    source = """
    typedef struct { int whole; float part; } Pair;
    kernel void take(global float* out, float2 vector, float2 z, Pair pair, local float* scratch,
                     global const float* nothing, uchar small, global const uint* bits) {
        scratch[0] = EXTRA;
        float all[] = { vector.y, z.y, pair.part, scratch[0], nothing == 0, small, as_float(bits[0]),
                        get_global_id(0) };
        for (int i = 0; i < 8; i++) out[i] = all[i];
    }"""
    pair = np.array((1, 2.5), [("whole", "i4"), ("part", "f4")])
    graph = clflow.Graph()
    out = graph.output("out", "f4", 8)
    bits = graph.data("bits", np.array([6.5], np.float32)).read(cast=True)
    take = graph.program(source, ["-D", "EXTRA=4"])["take"]
    take(1, 1, out, (1, 2), 1 + 3j, pair, clflow.Local(4), None, np.uint8(5), bits, global_offset=7)
    assert_array_equal(graph.compile().run()["out"], [2, 3, 2.5, 4, 1, 5, 6.5, 7])


def test_a_macro_may_follow_a_shape_name() -> None:
    graph = clflow.Graph()
    x = graph.input("x", np.int32, "n", output=True)
    source = "kernel void last(global int* x) { x[N - 1] = N; }"
    graph.program(source, defines={"N": "n"}).last(1, None, x)
    pipeline = graph.compile(fuse_stencils="never")
    assert [pipeline.run(x=[0] * n)["x"].tolist() for n in (2, 3)] == [[0, 2], [0, 0, 3]]


def test_an_image_is_an_array_on_the_host() -> None:
    source = """kernel void flip(read_only image2d_t photo, sampler_t sampler, global float4* out) {
        int x = get_global_id(0), y = get_global_id(1);
        out[3 * y + x] = read_imagef(photo, sampler, (int2)(2 - x, y));
    }"""
    graph = clflow.Graph()
    photo = graph.image("photo", "rgba/f32", (3, 2), input=True)
    graph.program(source).flip((3, 2), None, photo, clflow.Sampler(), graph.output("out", "f4", photo.shape))
    pixels = np.arange(24).reshape(2, 3, 4)
    assert_array_equal(graph.compile().run(photo=pixels)["out"], pixels[:, ::-1])


def test_tiles_reductions_swaps_and_subgraphs() -> None:
    inner = clflow.Graph()
    part, total = inner.input("part", "i4", (2, 2)), inner.output("total", "i4", 1)
    inner.host(
        lambda p, w, t: np.add(t, w * p.sum(), out=t), part.read(), inner.param("w", 1), total.reduce("add")
    )

    graph = clflow.Graph()
    tiles = graph.tile(graph.data("grid", np.arange(8, dtype="i4").reshape(2, 4)), (1, 2))
    sums, result = graph.buffer("sums", "i4", 1), graph.output("result", "i4", 1)
    for column in range(2):
        graph.subgraph(inner, {"part": tiles[0, column], "total": sums, "w": 100**column}, name="sum")
    graph.swap(sums, result)
    del inner
    assert graph.compile().run()["result"] == 10 + 1800


def test_options_order_nodes_and_callbacks_hear_of_them() -> None:
    heard: list[object] = []
    graph = clflow.Graph()
    first = graph.host(lambda: heard.append("first"), priority=-1, cost_us=5, uses="log")
    x = graph.output("x", np.int32, 1)
    graph.program(KERNELS).add(
        1,
        None,
        x,
        1,
        name="bump",
        device=0,
        after=first,
        on_complete=lambda it: heard.append((it.node, it.device, it.status)),
    )
    pipeline = graph.compile(devices=[0], optimize=False, threads=2, split="never", policy="heft")
    pipeline.on_complete(heard.append)
    assert pipeline.run_times(1).launches_per_device == [1]
    assert heard == ["first", ("bump", 0, "done"), None]


def test_a_copy_of_a_graph_goes_on_by_itself() -> None:
    graph = clflow.Graph()
    x = graph.output("x", np.int32, 1)
    other = copy.copy(graph)
    other.fill(x, 3)
    assert (graph.compile().run()["x"][0], other.compile().run()["x"][0]) == (0, 3)


def test_a_file_takes_functions_and_params() -> None:
    text = """
        params.start = 1
        buffers.x = { type = "i32", shape = [2], output = true }
        nodes = [{ host = "count", args = [{ overwrite = "x" }, "start"], on_complete = "note" }]
    """

    def count(x: NDArray[Any], start: int) -> None:
        x[:] = [start, start + 1]

    heard: list[str] = []
    graph = clflow.loads(
        text,
        hosts={"count": count},
        callbacks={"note": lambda it: heard.append(it.node)},
        params={"start": 4},
    )
    assert (graph.inputs, graph.outputs, graph.params) == ([], ["x"], {"start": 4})
    pipeline = graph.compile()
    assert_array_equal(pipeline.run()["x"], [4, 5])
    assert_array_equal(pipeline.run(start=7)["x"], [7, 8])
    assert heard == ["count", "count"]


def test_a_saved_graph_loads_again(tmp_path: Path) -> None:
    (tmp_path / "kernels.cl").write_text(KERNELS)
    graph = clflow.Graph()
    x = graph.data("x", np.array([1, 2], np.int32), output=True)
    graph.program(tmp_path / "kernels.cl").add(2, None, x, graph.param("step", 1))
    graph.save(tmp_path / "graph.toml")
    assert_array_equal(clflow.load(tmp_path / "graph.toml").compile().run(step=5)["x"], [6, 7])


def test_snapshots_are_saved_during_a_run(tmp_path: Path) -> None:
    graph = clflow.Graph()
    x = graph.buffer("x", np.int32, 1)
    with graph.repeat(3) as i:
        graph.fill(x, 10 * i)
        graph.snapshot(x, tmp_path / "snap/x-{:02}.npy", i)
    graph.compile().run()
    assert [np.load(tmp_path / f"snap/x-0{i}.npy")[0] for i in range(3)] == [0, 10, 20]


def test_the_edge_detector_takes_photos_of_any_size(tmp_path: Path) -> None:
    photo = clflow.load_array(ROOT / "examples/edges/scene.png")
    pipeline = clflow.load(ROOT / "examples/edges/graph.toml").compile()
    edges = pipeline.run()["edges"]
    assert 0 < np.count_nonzero(edges) <= 0.1 * edges.size
    assert pipeline.run(photo=photo[:40, :50])["edges"].shape == (40, 50)
    clflow.save_array(tmp_path / "edges.png", edges)
    assert_array_equal(clflow.load_array(tmp_path / "edges.png"), edges)


def test_a_broken_promise_is_found_at_its_line() -> None:
    graph = clflow.Graph()
    graph.program(KERNELS).add(4, None, graph.input("x", np.int32, 4).read_write(0, 2), 1)
    violation = clflow.Runtime().check_accesses(graph, x=[0, 0, 0, 0])[0]
    assert "outside the range" in str(violation)
    assert violation.filename == __file__


def test_tuning_and_planning_again_keep_the_results() -> None:
    pipeline = scaler().compile(learn=False, devices=0)
    pipeline.set(x=[1, 2])
    pipeline.replan()
    assert all(tuning.speedup >= 1 for tuning in pipeline.tune())
    assert_array_equal(pipeline.run()["y"], [2, 4])
    assert pipeline.bytes_per_device(peak=True)[0] >= pipeline.bytes_per_device()[0] > 0
