"""Runs the code of the manual's pages."""

import re
from pathlib import Path

import pytest
from support import ROOT


@pytest.mark.parametrize("page", ["../README.md", "python.md", "pyopencl.md"])
def test_a_page_runs_from_top_to_bottom(page: str, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / page).read_text()
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert blocks
    names: dict[str, object] = {}
    for block in blocks:
        # Tracebacks then have the page's line numbers.
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], ROOT / "docs" / page, "exec"), names)  # noqa: S102
