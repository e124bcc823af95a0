"""JAX and torch.compile on the corners and the plates of benches/applications/resident, on a CUDA GPU.

    python benches/python/stencils.py

It needs both packages. The times leave out the making and sampling of the grids, which clflow's include.
"""

import importlib
import statistics
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

CASES = Path(__file__).parents[1] / "applications" / "resident"
WARM_UP = 3
RUNS = 15

# An array of either library.
Grid = Any
# Adds a ring of cells that repeat the border's.
Pad = Callable[[Grid], Grid]
Step = Callable[[Grid, Pad], Grid]


def neighbours(grid: Grid, pad: Pad) -> Callable[[int, int], Grid]:
    """Gives the grid of each cell's neighbour at (dx, dy)."""
    padded = pad(grid)
    height, width = grid.shape
    return lambda dx, dy: padded[1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width]


def diffuse(heat: Grid, pad: Pad) -> Grid:
    at = neighbours(heat, pad)
    return 0.5 * heat + 0.125 * (at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1))


def add_window(image: Grid, pad: Pad) -> Grid:
    at = neighbours(image, pad)
    return sum(at(dx, dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1))


def corners(image: Grid, pad: Pad) -> Grid:
    at = neighbours(image, pad)
    weights = {-1: 1, 0: 2, 1: 1}
    gx = sum(weight * (at(1, side) - at(-1, side)) for side, weight in weights.items())
    gy = sum(weight * (at(side, 1) - at(side, -1)) for side, weight in weights.items())
    xx, yy, xy = (add_window(product, pad) for product in (gx * gx, gy * gy, gx * gy))
    return xx * yy - xy * xy - 0.05 * (xx + yy) * (xx + yy)


def median(run: Callable[[], object]) -> float:
    """In milliseconds."""
    times = []
    for _ in range(WARM_UP + RUNS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[WARM_UP:])


def with_jax(step: Step, side: int, steps: int) -> float:
    """The loop is compiled too. Unrolling it spares a copy in each step, and some launches."""
    jax = importlib.import_module("jax")

    def body(_: int, grid: Grid) -> Grid:
        return step(grid, lambda each: jax.numpy.pad(each, 1, mode="edge"))

    def unrolled(factor: int) -> float:
        run = jax.jit(lambda grid: jax.lax.fori_loop(0, steps, body, grid, unroll=factor))
        return median(lambda: run(start).block_until_ready())

    start = jax.random.uniform(jax.random.key(1), (side, side))
    return min(unrolled(factor) for factor in (2, 8))


def with_torch(step: Step, side: int, steps: int) -> float:
    """Every step is replayed from one CUDA Graph."""
    torch = importlib.import_module("torch")

    def pad(grid: Grid) -> Grid:
        return torch.nn.functional.pad(grid.unsqueeze(0), [1] * 4, mode="replicate").squeeze(0)

    compiled = torch.compile(lambda grid: step(grid, pad), dynamic=False)
    start = torch.rand(side, side, device="cuda")
    for _ in range(WARM_UP):
        compiled(start)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        grid = start
        for _ in range(steps):
            grid = compiled(grid)

    def run() -> None:
        captured.replay()
        torch.cuda.synchronize()

    return median(run)


def main() -> None:
    print("| case | JAX, ms | torch.compile |\n| --- | --: | --: |")
    for name in ("corners", "plate_8192", "plate_2048", "plate_512"):
        params = tomllib.loads((CASES / f"{name}.toml").read_text())["params"]
        step, steps = (corners, params["times"]) if name == "corners" else (diffuse, params["steps"])
        jax, torch = (peer(step, params["n"], steps) for peer in (with_jax, with_torch))
        print(f"| {name} | {jax:.2f} | {torch:.2f} |", flush=True)


if __name__ == "__main__":
    main()
