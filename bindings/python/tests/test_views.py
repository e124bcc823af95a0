"""Plans, profiles, notebooks and the command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import KERNELS, PATIENCE, run_script, scaler

import clflow


def test_a_notebook_draws_graphs_and_plans() -> None:
    graph = scaler()
    pipeline = graph.compile()
    for shown in (graph, pipeline, pipeline.plan):
        drawing = shown._repr_mimebundle_(include=None, exclude=None)["image/svg+xml"]
        assert "<svg" in drawing
        assert "scale" in drawing


def test_without_graphviz_a_notebook_shows_text(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    plan = scaler().plan()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert list(plan._repr_mimebundle_()) == ["text/plain"]
    assert "needs Graphviz" in plan._repr_mimebundle_()["text/plain"]


def test_a_profile_is_a_report_and_a_trace(tmp_path: Path) -> None:
    pipeline = scaler().compile(profile=True)
    pipeline.run(x=[1, 2])
    profile = pipeline.take_profile()
    assert profile._repr_html_().startswith("<iframe")
    assert "scale" in profile._repr_html_()
    assert "scale" in profile.dot()
    profile.save(tmp_path / "trace.json")
    assert any(
        event.get("name") == "scale"
        for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    )


def test_a_plan_explains_itself_on_a_described_machine() -> None:
    graph = clflow.Graph()
    x = graph.output("x", "i4", 4)
    graph.buffer("spare", "i4", 4)
    graph.fill(x, 1, name="clear")
    graph.program(KERNELS).add(4, None, x, 1)
    runtime = clflow.Runtime(optimize=False)
    machine = runtime.machine()
    machine["devices"][0]["name"] = "imagined"
    plan = runtime.plan(graph, machine)
    assert "imagined" in str(plan)
    assert "imagined" in json.dumps(plan.to_dict())
    assert "`x`" in plan.why("clear", "add")
    assert [warning.filename for warning in graph.warnings()] == [__file__]


def test_the_command_is_in_the_package() -> None:
    def command(*words: str) -> subprocess.CompletedProcess[str]:
        line = [sys.executable, "-m", "clflow", *words]
        return subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE, check=False)

    assert command("--version").stdout == f"clflow {clflow.__version__}\n"
    assert clflow.devices()[0].name in command("devices").stdout
    assert command("run", "missing.toml").returncode == 2


def test_importing_loads_nothing_heavy() -> None:
    heavy = "{'numpy', 'asyncio', 'pyopencl', 'subprocess', 'json'}"
    code = f"import sys, clflow; print({heavy} & set(sys.modules))"
    assert run_script(f"subprocess.run([sys.executable, '-c', {code!r}])") == "set()\n"
