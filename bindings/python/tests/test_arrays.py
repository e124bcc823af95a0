"""Arrays go in and come out, and no view outlives its memory."""

import gc
import weakref
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import DTypeLike, NDArray
from support import passer, scaler

import clflow

# Too large for the allocator to keep once it is freed, so that a stale view would crash.
LARGE = 1 << 26
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


def echo(dtype: DTypeLike, shape: tuple[int | str, ...]) -> clflow.Pipeline:
    graph = clflow.Graph()
    graph.copy(graph.input("x", dtype, shape), graph.output("y", dtype, shape))
    return graph.compile()


@pytest.mark.parametrize(
    "given",
    [
        GRID.T,
        GRID[::-1, ::2],
        np.broadcast_to(GRID[0], (3, 6)),
        GRID.astype(">f4"),
        GRID.astype("f8"),
        GRID.astype("u1"),
        GRID > 3,
        GRID.tolist(),
        GRID[:0],
        np.frombuffer(b"." + GRID.tobytes(), "f4", offset=1).reshape(4, 6),
    ],
)
def test_any_layout_and_type_goes_in(given: NDArray[Any]) -> None:
    assert_array_equal(echo("f4", ("h", "w")).run(x=given)["y"], np.asarray(given, "f4"), strict=True)


@pytest.mark.parametrize(
    "dtype",
    [*"bBhHiIqQefdFD", np.dtype([("id", "u1"), ("at", "f4", (3,))], align=True), [("a", "u1"), ("b", "f8")]],
)
def test_every_type_comes_out_as_it_went_in(dtype: DTypeLike) -> None:
    given = np.arange(3).astype(dtype)
    assert_array_equal(echo(dtype, (3,)).run(x=given)["y"], given, strict=True)


def test_a_buffer_may_have_no_axes() -> None:
    assert_array_equal(echo("i4", ()).run(x=7)["y"], np.array(7, "i4"), strict=True)


@pytest.mark.parametrize(
    "given", [[256, 0], [0.5, 1], [-1, 0], ["a", "b"], [None, None], [[1], [1, 2]], [1j, 0]]
)
def test_values_that_do_not_fit_are_refused(given: list[Any]) -> None:
    pipeline = echo("u1", (2,))
    pipeline.set(x=[1, 2])
    with pytest.raises(clflow.ArgumentError, match="`x`"):
        pipeline.run(x=given)
    assert_array_equal(pipeline.run()["y"], [1, 2])


@pytest.mark.parametrize("dtype", ["f4", "f8", [("a", "u1"), ("b", "f8")]])
def test_masked_elements_are_refused(dtype: DTypeLike) -> None:
    pipeline = echo(dtype, (2,))
    given = np.ma.array(np.ones(2, dtype), mask=False)
    assert_array_equal(pipeline.run(x=given)["y"], given.data)
    given[1] = np.ma.masked
    with pytest.raises(clflow.ArgumentError, match="`x`: a buffer has no mask"):
        pipeline.run(x=given)
    with pytest.raises(clflow.ArgumentError, match="no mask"):
        clflow.Graph().data("x", given)


def test_an_array_of_another_shape_is_refused() -> None:
    with pytest.raises(clflow.GraphError, match=r"\[4, 6\].*\[6, 4\]"):
        echo("f4", (4, 6)).run(x=GRID.T)


def test_results_and_inputs_are_the_callers() -> None:
    pipeline = scaler().compile()
    given = np.ones(3, np.float32)
    first = pipeline.run(x=given)["y"]
    given[:] = 5
    first[0] = 9
    assert_array_equal(pipeline.run(gain=3)["y"], [3, 3, 3])
    assert_array_equal(first, [9, 2, 2])


def test_pinned_memory_is_filled_and_read_in_place() -> None:
    pipeline = scaler().compile()
    views: list[NDArray[Any]] = []

    def fill(view: NDArray[Any]) -> None:
        view[:] = len(views)
        views.append(view)

    for _ in range(3):
        pipeline.run_times(1, n=4, x=fill)
    assert np.shares_memory(views[-1], views[-2])
    assert_array_equal(pipeline.run(n=2, x=lambda x: x.fill(3))["y"], [6, 6])
    pipeline.run_times(1, x=[2] * 4)
    result = pipeline.get("y", copy=False)
    assert_array_equal(result, [4, 4, 4, 4])
    assert np.shares_memory(result, pipeline.get("y", copy=False))
    for view in (result, views[-1]):
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True


def test_a_host_function_gets_shapes_ranges_and_modes() -> None:
    seen: list[object] = []
    graph = clflow.Graph()
    x, y = graph.data("x", GRID), graph.buffer("y", "u1", (2, 3))
    graph.host(
        lambda *views: seen.extend((it.shape, it.flags.writeable) for it in views), x.read(), x.read(2, 5), y
    )
    graph.compile().run()
    assert seen == [((4, 6), False), ((3,), False), ((2, 3), True)]


@pytest.mark.parametrize("is_subgraph", [False, True])
def test_a_range_is_flat_even_if_it_is_the_whole_buffer(is_subgraph: bool) -> None:
    shapes: list[object] = []
    graph = clflow.Graph()
    x, count = graph.data("x", GRID), graph.data("count", [GRID.size])
    views = [x.read(0, count.value()), x.read(), x.read(0, GRID.size), x.read(0)]
    graph.host(lambda _, *views: shapes.extend(view.shape for view in views), 7, *views)
    if is_subgraph:
        inner, graph = graph, clflow.Graph()
        graph.subgraph(inner)
    graph.compile().run()
    assert shapes == [(24,), (4, 6), (24,), (24,)]


def test_a_range_that_follows_a_name_is_flat_at_every_size() -> None:
    shapes: list[object] = []
    graph = clflow.Graph()
    graph.host(lambda x: shapes.append(x.shape), graph.input("x", "f4", ("h", 6)).read(0, "6 * min(h, 2)"))
    pipeline = graph.compile()
    for rows in (1, 2, 3):
        pipeline.run(x=GRID[:rows])
    assert shapes == [(6,), (12,), (12,)]


def test_a_computed_range_in_a_file_is_flat() -> None:
    shapes: list[object] = []
    text = """
        buffers.x = { type = "f32", shape = [4, 6] }
        buffers.count = { type = "i32", shape = [1], input = true }
        nodes = [{ host = "look", args = [{ read = "x", range = [0, "value(count)"] }] }]
    """
    pipeline = clflow.loads(text, hosts={"look": lambda x: shapes.append(x.shape)}).compile()
    for count in (6, 24):
        pipeline.run(count=[count])
    assert shapes == [(6,), (24,)]


def test_a_range_is_flat_on_a_stream() -> None:
    shapes: list[object] = []
    with clflow.Runtime().stream() as stream:
        x = stream.data("x", GRID)
        stream.host(lambda *views: shapes.extend(view.shape for view in views), x.read(0), x.read())
        stream.set(x.overwrite(0), lambda view: shapes.append(view.shape))
        assert (stream.get(x.read(0)).shape, stream.get(x.read()).shape) == ((24,), (4, 6))
    assert shapes == [(24,), (4, 6), (24,)]


def test_a_library_call_gets_the_whole_buffer_whatever_the_range() -> None:
    shapes: list[object] = []
    graph = clflow.Graph()
    x = graph.data("x", GRID)
    graph.foreign(lambda _, *arrays: shapes.extend(it.shape for it in arrays), x.read(0, 6), x.read(0))
    graph.compile().run()
    assert shapes == [(4, 6), (4, 6)]


def test_views_outlive_their_pipeline() -> None:
    kept: list[NDArray[Any]] = []
    graph = clflow.Graph()
    x, y = graph.buffer("x", "u1", LARGE), graph.output("y", "u1", LARGE)
    graph.host(lambda x, y: kept.append(x[5:]), x, y)
    with graph.compile() as pipeline:
        pipeline.run_times(1)
        kept.append(pipeline.get("y", copy=False))
        kept.append(next(pipeline.frames([{}], copy=False))["y"])
    del pipeline, graph
    gc.collect()
    assert [view[-1] for view in kept] == [0] * 4


def test_views_outlive_their_stream() -> None:
    kept: list[NDArray[Any]] = []
    with clflow.Runtime().stream() as stream:
        x = stream.buffer("x", "u1", LARGE)
        stream.host(kept.append, x)
        kept.append(stream.get(x, copy=False))
        stream.free(x)
    assert [view[-1] for view in kept] == [0, 0]


@pytest.mark.parametrize("fails", [False, True])
def test_an_object_whose_method_is_a_node_is_collected(fails: bool) -> None:
    class Owner:
        def __init__(self) -> None:
            graph = clflow.Graph()
            graph.host(self.node, graph.output("x", "u1", 1), on_complete=self.hear)
            self.pipeline = graph.compile()

        def node(self, _: object) -> None:
            assert not fails

        def hear(self, _: object) -> None:
            pass

    owner = Owner()
    try:
        owner.pipeline.run()
    except clflow.RunError:
        assert fails
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


def test_views_of_two_buffers_can_be_swapped() -> None:
    pipeline = passer().compile()
    pipeline.run(a=[1, 2], b=[3, 4])
    swapped = pipeline.run(a=pipeline.get("b", copy=False), b=pipeline.get("a", copy=False))
    assert_array_equal([swapped["a"], swapped["b"]], [[3, 4], [1, 2]])
