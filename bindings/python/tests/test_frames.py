"""Frames as an iterator."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray
from support import scaler

import clflow


@pytest.mark.parametrize("depth", [1, 4])
def test_frames_come_in_order_whatever_their_sizes(depth: int) -> None:
    items: list[dict[str, Any]] = [
        {"x": [1]},
        {"x": [2], "gain": 10},
        {},
        {"x": [3, 4]},
        {"x": lambda x: x.fill(5)},
        {"x": [6]},
    ]
    pipeline = scaler().compile()
    results = list(pipeline.frames(items, depth=depth))
    assert [frame["y"].tolist() for frame in results] == [[2], [20], [4], [6, 8], [10, 10], [12]]
    assert pipeline.stats.launches == 1
    assert list(pipeline.frames([])) == []


def test_an_endless_source_is_read_only_a_little_ahead() -> None:
    pipeline = scaler().compile()
    numbers = itertools.count()
    frames = pipeline.frames(({"x": [number]} for number in numbers), depth=3, copy=False)
    assert [frame["y"][0] for frame in itertools.islice(frames, 5)] == [0, 2, 4, 6, 8]
    assert next(numbers) == 7
    with pytest.raises(clflow.Error, match="frames that are not closed"):
        pipeline.run()
    frames.close()
    assert pipeline.run(x=[4])["y"] == 8


def test_a_failure_comes_after_the_frames_before_it() -> None:
    def invert(x: NDArray[Any]) -> None:
        x[0] = 6 // int(x[0])

    graph = clflow.Graph()
    graph.host(invert, graph.input("x", np.int32, 1, output=True))
    frames = graph.compile().frames({"x": [x]} for x in [2, 3, 0, *[1] * 20])
    assert [next(frames)["x"], next(frames)["x"]] == [3, 2]
    with pytest.raises(clflow.RunError) as caught:
        next(frames)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_an_exception_of_the_source_is_its_own() -> None:
    def source() -> Iterator[dict[str, Any]]:
        yield {"x": [1]}
        raise ValueError("the camera is gone")

    pipeline = scaler().compile()
    with pytest.raises(ValueError, match="camera") as caught:
        list(pipeline.frames(source()))
    assert not isinstance(caught.value, clflow.Error)
    assert pipeline.run(x=[4])["y"] == 8


@pytest.mark.parametrize("sizes", [[1] * 6, [1, 2, 3], [1, 1, 1, 2, 2, 2]])
@pytest.mark.parametrize(
    ("make_last", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: None, clflow.ArgumentError),
        (lambda: {"x": ["text"]}, clflow.ArgumentError),
        (lambda: {"gian": 1}, clflow.GraphError),
        (lambda: {"x": lambda x: 1 / 0}, clflow.RunError),
    ],
)
def test_a_failure_of_the_source_comes_after_the_frames_before_it(
    sizes: list[int], make_last: Callable[[], Any], error: type[Exception]
) -> None:
    def source() -> Iterator[dict[str, Any]]:
        for index, size in enumerate(sizes):
            yield {"x": [index] * size}
        yield make_last()

    pipeline = scaler().compile()
    frames = pipeline.frames(source())
    for index, size in enumerate(sizes):
        assert next(frames)["y"].tolist() == [2 * index] * size
    with pytest.raises(error):
        next(frames)
    assert pipeline.run(x=[4])["y"] == 8
