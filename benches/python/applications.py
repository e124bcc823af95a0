"""The applications benchmark from Python, beside the table that it printed from Rust.

    cargo bench --bench applications -- [--small] [FOLDER] > rust.md
    python benches/python/applications.py rust.md [--small] [--folder FOLDER]

The inputs, the steps and the measurement are those of benches/applications. "Tuned" is a run that leaves its
outputs in pinned memory, as Rust's does. "Copied" is `Pipeline.run`, which also copies them to new arrays.
"""

import argparse
import math
import statistics
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import clflow

APPLICATIONS = Path(__file__).parents[1] / "applications"
# At least so many runs, for at least so many seconds.
WARM_UP = (3, 0.05)
MEASUREMENT = (5, 0.25)
C_TYPES = {"i1": "char", "i2": "short", "i4": "int", "i8": "long", "f4": "float", "f8": "double"}


def make_inputs(
    graph: clflow.Graph, values: dict[str, str], runtime: clflow.Runtime
) -> dict[str, NDArray[Any]]:
    """Computes each input from its expression in the settings."""
    generator = clflow.Graph()
    for position, name in enumerate(graph.inputs):
        buffer = graph.buffers[name]
        shape = [int(str(extent)) for extent in buffer.shape]
        code = buffer.dtype.str[1:]
        element = "u" + C_TYPES["i" + code[1:]] if code.startswith("u") else C_TYPES[code]
        source = f"""kernel void generate(global {element}* input) {{
            int i = get_global_id(0), count = {math.prod(shape)}, columns = {shape[-1]};
            int rows = count / columns, row = i / columns, column = i % columns;
            float random = random_at({position}, i);
            input[i] = ({values.get(name, "random")});
        }}"""
        program = generator.program((APPLICATIONS / "random.cl").read_text() + source, "-w", name=name)
        program.generate(math.prod(shape), None, generator.output(name, buffer.dtype, shape))
    return generator.compile(runtime).run()


def median(prepare: Callable[[], object], run: Callable[[], object]) -> float:
    """The median milliseconds of `run`, after warming up."""

    def sample(runs: int, seconds: float) -> list[float]:
        began = time.perf_counter()
        times: list[float] = []
        while len(times) < runs or time.perf_counter() - began < seconds:
            prepare()
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return times

    sample(*WARM_UP)
    return 1e3 * statistics.median(sample(*MEASUREMENT))


def measure(graph: clflow.Graph, values: dict[str, str], runtime: clflow.Runtime) -> tuple[float, float]:
    """The times once tuned: in place, and with copies."""
    inputs = make_inputs(graph, values, runtime)
    outputs = graph.outputs
    with graph.compile(runtime) as pipeline:

        def set_inputs() -> None:
            pipeline.set(**inputs)

        def run_in_place() -> None:
            pipeline.run_times(1)
            for name in outputs:
                pipeline.get(name, copy=False)

        median(set_inputs, run_in_place)
        set_inputs()
        pipeline.replan()
        pipeline.tune()
        return median(set_inputs, run_in_place), median(set_inputs, pipeline.run)


def read_table(path: Path) -> dict[str, float]:
    """Rust's tuned time of each application."""
    lines = [line for line in path.read_text().splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    column = header.index("tuned")
    return {row[0]: float(row[column]) for row in rows if row[column] and row[0] != "geometric mean"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--folder", type=Path, default=APPLICATIONS / "graphs")
    parser.add_argument("--device", type=int, help="by default the first GPU, or else the first device")
    arguments = parser.parse_args()
    gpu = next((device.index for device in clflow.devices() if device.kind == "gpu"), 0)
    runtime = clflow.Runtime(devices=gpu if arguments.device is None else arguments.device)
    settings_path = arguments.folder / "settings.toml"
    settings = tomllib.loads(settings_path.read_text()) if settings_path.exists() else {}

    print("| application | Rust, ms | tuned | copied | tuned/Rust |\n| --- | --: | --: | --: | --: |")
    ratios = []
    for name, rust in read_table(arguments.table).items():
        own = settings.get(name, {})
        graph = clflow.load(
            arguments.folder / f"{name}.toml", params=own.get("small") if arguments.small else None
        )
        tuned, copied = measure(graph, own.get("inputs", {}), runtime)
        ratios.append(tuned / rust)
        print(f"| {name} | {rust:.2f} | {tuned:.2f} | {copied:.2f} | {tuned / rust:.2f} |", flush=True)
    print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
