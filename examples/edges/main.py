"""Finds the edges in a photo: `python main.py PHOTO.png EDGES.png`. This is `graph.toml` in Python."""

import sys
from pathlib import Path

import numpy as np

import clflow


def edge_detector() -> clflow.Graph:
    """At most `share` of the pixels of a grey `photo` become `edges`."""
    graph = clflow.Graph()
    kernels = graph.program(Path(__file__).with_name("kernels.cl"))
    h, w = graph.size("h"), graph.size("w")
    photo = graph.input("photo", np.uint8, (h, w))
    soft, gx, gy = (graph.buffer(name, np.float32, (h, w)) for name in ("soft", "gx", "gy"))
    strength = graph.buffer("strength", np.uint8, (h, w))
    counts = graph.buffer("counts", np.uint32, 256)
    level = graph.buffer("level", np.uint8, 1)
    edges = graph.output("edges", np.uint8, (h, w))

    kernels.blur((w, h), None, photo, soft, w, h)
    kernels.gradient((w, h), None, soft, gx, 1, 0, w, h, name="gradient_x")
    kernels.gradient((w, h), None, soft, gy, 0, 1, w, h, name="gradient_y")
    kernels.magnitude(w * h, None, gx, gy, strength)
    graph.fill(counts, 0)
    kernels.histogram(w * h, None, strength, counts)
    kernels.choose_level(1, None, counts, level, w * h, graph.param("share", 0.1))
    kernels.threshold(w * h, None, strength, level, edges)
    return graph


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    pixels = clflow.load_array(sys.argv[1])
    grey = pixels[..., :3].mean(axis=2).round() if pixels.ndim == 3 else pixels
    clflow.save_array(sys.argv[2], edge_detector().compile().run(photo=grey)["edges"])
