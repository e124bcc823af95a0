"""Every failure is a `clflow.Error` that names its cause."""

import os
import pickle
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import KERNELS, PATIENCE, scaler, script

import clflow

MISTAKE = "    graph.program(KERNELS).ad(4, None, x, 1)"


def test_a_mistake_is_placed_at_the_line_that_declared_it() -> None:
    graph = clflow.Graph()
    x = graph.input("x", np.int32, 4)
    graph.program(KERNELS).ad(4, None, x, 1)
    with pytest.raises(clflow.GraphError, match="did you mean `add`") as caught:
        graph.compile()
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert error.filename == __file__
        assert error.lineno == 1 + Path(__file__).read_text().splitlines().index(MISTAKE)
        assert MISTAKE in str(error)


def test_a_mistake_in_a_file_is_placed_there(tmp_path: Path) -> None:
    path = tmp_path / "graph.toml"
    (tmp_path / "main.cl").write_text(KERNELS)
    path.write_text('programs.main.path = "main.cl"\n\nnodes = [{ kernel = "add", global = [1], args = [] }]')
    with pytest.raises(clflow.GraphError, match="takes 2 arguments") as caught:
        clflow.load(path).compile()
    assert (caught.value.filename, caught.value.lineno) == (str(path), 3)


def test_a_program_that_does_not_build_gives_its_log() -> None:
    graph = clflow.Graph()
    graph.program("kernel void bad() { missing = 1; }").bad(1, None)
    with pytest.raises(clflow.Error, match="missing"):
        graph.compile()


@pytest.mark.parametrize("where", ["host", "callback", "run's callback", "filler"])
def test_an_exception_is_the_cause_and_the_next_run_goes_ahead(where: str) -> None:
    problems = [LookupError("no such thing")]

    def function(place: str) -> Callable[[Any], None]:
        def call(_: object) -> None:
            if place == where and problems:
                raise problems.pop()

        return call

    graph = clflow.Graph()
    graph.host(function("host"), graph.output("x", "u1", 1).overwrite(), on_complete=function("callback"))
    pipeline = graph.compile()
    pipeline.on_complete(function("run's callback"))
    problem = problems[0]
    with pytest.raises(clflow.RunError, match="LookupError: no such thing") as caught:
        pipeline.run(x=function("filler"))
    assert caught.value.__cause__ is problem
    assert problem.__traceback__ is not None
    assert pipeline.run()["x"] == 0


CALLERS = ["host", "library call", "filler", "stream's host", "stream's library call", "stream's filler"]


def call_as(caller: str, function: Callable[[Any], object]) -> None:
    """Has clflow call `function` once, with an array that it may write."""
    graph = clflow.Graph()
    x = graph.output("x", np.float32, 4)
    with clflow.Runtime().stream() as stream:
        y = stream.buffer("y", np.float32, 4)
        calls: dict[str, Callable[[], object]] = {
            "host": lambda: (graph.host(function, x), graph.compile().run()),
            "library call": lambda: (graph.foreign(lambda _, x: function(x), x), graph.compile().run()),
            "filler": lambda: graph.compile().run(x=function),
            "stream's host": lambda: stream.host(function, y),
            "stream's library call": lambda: stream.foreign(lambda _, y: function(y), y),
            "stream's filler": lambda: stream.set(y, function),
        }
        calls[caller]()


async def fill_later(x: Any) -> None:
    x.fill(1)


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.copy(), "none of its arguments"),
        (lambda x: np.ones(4), "none of its arguments"),
        (fill_later, "not `async def`"),
    ],
)
def test_a_result_that_would_be_lost_is_an_error(
    caller: str, function: Callable[[Any], object], message: str
) -> None:
    with pytest.raises(clflow.RunError, match=message):
        call_as(caller, function)


@pytest.mark.parametrize("caller", CALLERS)
def test_a_function_may_return_a_view_or_what_is_no_array(caller: str) -> None:
    call_as(caller, lambda x: x)
    call_as(caller, lambda x: x[1:].reshape(3, 1))
    call_as(caller, lambda x: x[:0])
    call_as(caller, lambda x: np.float32(1))
    call_as(caller, lambda x: [1, 2])


def test_exiting_in_a_host_function_is_not_a_failure() -> None:
    def leave() -> None:
        raise SystemExit(3)

    graph = clflow.Graph()
    graph.host(leave)
    with pytest.raises(SystemExit):
        graph.compile().run()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda graph: graph.buffer("a", "U4", 1), "U4"),
        (lambda graph: graph.buffer("a", "floaty", 1), "floaty"),
        (lambda graph: graph.buffer("a", "f4", [None]), "a number is needed"),
        (lambda graph: graph.param("p", "text"), "a number is needed"),
        (lambda graph: graph.host(3), "a function is needed"),
        (lambda graph: graph.host(print, devise=1), "devise"),
        (lambda graph: graph.swap(1, 2), "a buffer is needed"),
        (lambda graph: graph.program(Path("missing.cl")), "cannot read missing.cl"),
        (lambda graph: graph.program(KERNELS).add(1, None, np.zeros(3), 1), "make it a buffer"),
        (lambda graph: bool(graph.size("n") > 1), "no value until a run"),
        (lambda graph: max(graph.size("n") - 2, 0), r"`a\.max\(b\)`"),
        (lambda graph: graph.size("n") & 1, "`&` joins conditions"),
        (lambda graph: 4 | graph.size("n"), r"`\|` joins conditions"),
        (lambda graph: (graph.size("n") > 1) & graph.size("n"), "joins conditions"),
        (lambda graph: ((graph.size("n") > 1) + 1) & (graph.size("n") > 1), "joins conditions"),
        (lambda graph: graph.size("n") >> -1, "by -1 bits"),
        (lambda graph: graph.size("n") << 0.5, "integer"),
        (lambda graph: (graph.buffer("a", "f4", -1), graph.validate()), "-1"),
        (lambda graph: (graph.repeat(2), graph.validate()), "never closed"),
        (lambda graph: (graph.fill(scaler().buffers["y"], 0), graph.validate()), "did not declare"),
        (lambda graph: graph.compile(optimise=False), "no option `optimise`"),
        (lambda graph: graph.compile(split="often"), "`auto`, `always` or `never`"),
        (lambda graph: graph.compile(devices=[99]).run(), "device 99"),
        (lambda graph: graph.compile().run(), "`x` has not been given"),
        (lambda graph: graph.compile().run(gian=1), "no input or param named `gian`; did you mean `gain`"),
        (lambda graph: graph.compile().run(xx=[1]), "no input or param named `xx`; did you mean `x`"),
        (lambda graph: graph.compile().run(volume=1), "no input or param named `volume`$"),
        (lambda graph: graph.compile().get("yy"), "no buffer named `yy`; did you mean `y`"),
        (lambda graph: (graph.buffer("a", "f4", "gain"), graph.validate()), "with `graph.size`"),
        (lambda graph: (graph.output("a", "f4", "k"), graph.compile().run(x=[1])), "`k` .* keyword of `run`"),
        (lambda graph: graph.compile().run(x=[1], gain=[1, 2]), "`gain`: a number is needed"),
        (lambda graph: graph.compile().run([1]), "positional"),
        (lambda graph: graph.compile().get("x"), "only outputs"),
        (lambda graph: graph.compile().stats, "not finished a run"),
        (lambda graph: graph.compile().take_profile(), "profile=True"),
        (lambda graph: clflow.load("missing.toml"), "missing.toml"),
    ],
)
def test_misuse_is_an_error(misuse: Callable[[Any], object], message: str) -> None:
    with pytest.raises(clflow.Error, match=message):
        misuse(scaler())


def test_a_closed_pipeline_says_so() -> None:
    with scaler().compile() as pipeline:
        pipeline.close()
    with pytest.raises(clflow.Error, match="closed"):
        pipeline.run(x=[1])


def test_with_no_driver_the_error_says_how_to_get_one(tmp_path: Path) -> None:
    code = """
        assert "scale" in scaler()._repr_mimebundle_()["text/plain"]
        scaler().compile()
    """
    environment = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    done = subprocess.run(
        script(code), env=environment, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert "clflow.DriverError: no OpenCL driver found" in done.stderr
    assert "apt install" in done.stderr
