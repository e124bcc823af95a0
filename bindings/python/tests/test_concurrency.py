"""Threads, asyncio, Ctrl-C, exit and other processes. Nothing here depends on how long anything takes."""

import asyncio
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, run_script, scaler, script

import clflow

# A graph that runs until it is stopped. `begun` is set in its first round.
ENDLESS = """
        begun = threading.Event()
        graph = clflow.Graph()
        x = graph.output("x", np.int32, 1)
        kernels = graph.program(KERNELS)
        graph.fill(x, 0)
        with graph.repeat(graph.param("rounds", 10**15)) as i:
            kernels.add(1, None, x, 1)
            graph.host(lambda x, i: i == 2 and begun.set(), x.read(), i)
        pipeline = graph.compile()
"""


def gated() -> tuple[clflow.Pipeline, threading.Event, threading.Event]:
    """A pipeline whose first node says that it has begun, and waits to be released. The second counts."""
    begun, release = threading.Event(), threading.Event()

    def wait(_: object) -> None:
        begun.set()
        assert release.wait(PATIENCE)

    graph = clflow.Graph()
    x = graph.output("x", np.int32, 1)
    graph.host(wait, x)
    graph.host(lambda x: np.add(x, 1, out=x), x)
    return graph.compile(), begun, release


def test_threads_that_share_a_pipeline_get_their_own_results() -> None:
    pipeline = scaler().compile()
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda number: pipeline.run(x=[number] * (1 + number % 2), gain=number)["y"][0], range(200)
        )
        assert [pipeline.run(x=[1], gain=7)["y"][0] for _ in range(50)] == [7] * 50
        assert list(results) == [number**2 for number in range(200)]


def test_a_run_releases_the_gil_to_host_functions_on_other_threads() -> None:
    meeting = threading.Barrier(2, timeout=PATIENCE)
    graph = clflow.Graph()
    graph.host(meeting.wait)
    pipeline = graph.compile()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(pipeline.instance().run)
        assert pipeline.run() == other.result() == {}


def test_a_started_run_can_be_waited_for_and_cancelled() -> None:
    pipeline, begun, release = gated()
    run = pipeline.start()
    errors: list[object] = []
    run.on_complete(errors.append)
    assert begun.wait(PATIENCE)
    assert not run.wait_for(0.01)
    run.cancel()
    release.set()
    with pytest.raises(clflow.Cancelled):
        run.wait()
    assert run.done
    assert isinstance(errors[0], clflow.Cancelled)


@pytest.mark.parametrize("starts", [False, True])
def test_a_host_function_cannot_wait_for_its_own_pipeline(starts: bool) -> None:
    graph = clflow.Graph()
    graph.host(lambda: pipeline.run())
    pipeline: clflow.Pipeline = graph.compile()
    with pytest.raises(clflow.RunError, match="its own pipeline"):
        pipeline.start().wait() if starts else pipeline.run()


def test_a_host_function_can_run_another_pipeline() -> None:
    inner = scaler().compile()
    graph = clflow.Graph()
    graph.host(lambda y: np.copyto(y, inner.run(x=[4])["y"]), graph.output("y", "f4", 1))
    assert graph.compile().run()["y"] == 8


def test_tasks_await_runs_and_streams() -> None:
    async def main() -> None:
        pipeline = scaler().compile()
        results = await asyncio.gather(*(pipeline.run_async(x=[number]) for number in range(5)))
        assert [each["y"][0] for each in results] == [0, 2, 4, 6, 8]
        assert (await pipeline.start(x=[7])).launches == 1
        assert pipeline.results()["y"] == 14

        stream = clflow.Runtime().stream()
        release = threading.Event()
        stream.host(lambda: release.wait(PATIENCE))
        asyncio.get_running_loop().call_soon(release.set)
        await stream
        assert release.is_set()

    asyncio.run(main())


def test_cancelling_a_task_cancels_its_run() -> None:
    code = """
        import asyncio
        async def main():
            task = asyncio.create_task(pipeline.run_async())
            await asyncio.to_thread(begun.wait)
            task.cancel()
            await asyncio.wait([task])
            print(task.cancelled(), (await pipeline.run_async(rounds=3))["x"])
        asyncio.run(main())
    """
    assert run_script(ENDLESS + code) == "True [3]\n"


@pytest.mark.parametrize(
    "call",
    [
        "pipeline.run(rounds=10**15)",
        "pipeline.start(rounds=10**15).wait()",
        "list(pipeline.frames([{'rounds': 10**15}]))",
    ],
)
def test_ctrl_c_stops_a_run(call: str) -> None:
    code = f"""
        for _ in range(3):
            pipeline.run(rounds=1)
        threading.Thread(target=lambda: (begun.wait(), print("begun", flush=True))).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(pipeline.run(rounds=3)["x"])
    """
    # A shell has its background jobs ignore the signal.
    listen = "\n        import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(script(listen + ENDLESS + code), stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout is not None
            assert child.stdout.readline() == "begun\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=PATIENCE)[0] == "[3]\n"
        finally:
            child.kill()


def test_ctrl_c_does_not_wait_for_a_function_that_is_stuck() -> None:
    code = """
        import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
        release = threading.Event()
        stream = clflow.Runtime().stream()
        stream.host(lambda: (time.sleep(0.2), os.kill(os.getpid(), signal.SIGINT), release.wait()))
        try:
            stream.finish()
        except KeyboardInterrupt:
            release.set()
            print(stream.get(stream.data("x", [1])))
    """
    assert run_script(code) == "[1]\n"


@pytest.mark.parametrize(
    "start",
    [
        "pipeline.start()",
        "threading.Thread(target=pipeline.run, daemon=True).start()",
        "stream = clflow.Runtime().stream(); stream.run(pipeline, {}, {})",
        "frames = pipeline.frames([{'rounds': 1}, {}], depth=2); next(frames)",
    ],
)
def test_the_interpreter_exits_with_a_run_in_flight(start: str) -> None:
    assert run_script(f"{ENDLESS}        {start}; begun.wait(); print('exiting')") == "exiting\n"


def test_the_interpreter_exits_while_a_host_function_never_ends() -> None:
    code = """
        clflow._process.GRACE_SECONDS = 0.1
        begun = threading.Event()
        def spin():
            while True:
                begun.set()
        graph = clflow.Graph()
        graph.host(spin)
        run = graph.compile().start()
        begun.wait()
    """
    assert run_script(code) == ""


def test_a_forked_child_is_refused_and_its_parent_goes_on() -> None:
    code = """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        run = pipeline.start()
        begun.wait()
        if os.fork() == 0:
            for use in (pipeline.run, run.wait, scaler().compile):
                try:
                    use()
                except clflow.Error as error:
                    print("fork" in str(error))
            del pipeline, run
            sys.exit()
        print(os.wait()[1])
        run.cancel()
        print(pipeline.run(rounds=3)["x"])
    """
    assert run_script(ENDLESS + code) == "True\nTrue\nTrue\n0\n[3]\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_run_graphs_and_return_errors(method: str) -> None:
    code = f"""
        import multiprocessing
        with multiprocessing.get_context({method!r}).Pool(1) as pool:
            print(pool.apply(scale_once, [[1, 2]]))
            try:
                pool.apply(scale_once, [[[1]]])
            except clflow.GraphError as error:
                print(error.filename.endswith("support.py"))
    """
    assert run_script(code) == "[2. 4.]\nTrue\n"
