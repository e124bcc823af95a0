"""What several tests share."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import clflow

ROOT = Path(__file__).parents[3]
# Only a hang takes this long, however loaded the machine is.
PATIENCE = 240

KERNELS = """
kernel void scale(global const float* x, global float* y, float gain) {
    y[get_global_id(0)] = gain * x[get_global_id(0)];
}
kernel void square(global const float* x, global float* y) {
    y[get_global_id(0)] = x[get_global_id(0)] * x[get_global_id(0)];
}
kernel void add(global int* x, int step) { x[get_global_id(0)] += step; }
"""


def scaler() -> clflow.Graph:
    """`y` is `gain` times `x`, of any length."""
    graph = clflow.Graph()
    x = graph.input("x", np.float32, "n")
    y = graph.output("y", np.float32, "n")
    graph.program(KERNELS).scale("n", None, x, y, graph.param("gain", 2.0))
    return graph


def passer() -> clflow.Graph:
    """`a` and `b`, of one length, come out as they went in."""
    graph = clflow.Graph()
    for name in "ab":
        graph.host(lambda _: None, graph.input(name, np.float32, "n", output=True))
    return graph


def script(text: str) -> list[str]:
    """The command that runs some code in a new interpreter, with this module and the usual imports."""
    prelude = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n"
    prelude += "import os, threading, time, clflow, numpy as np; from support import *\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(text)]


def run_script(text: str) -> str:
    """What the code prints. It must end well, and with nothing on standard error."""
    done = subprocess.run(script(text), capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def scale_once(x: list[float]) -> object:
    """The job of a worker process."""
    return scaler().compile().run(x=x)["y"]
