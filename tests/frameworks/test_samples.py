"""Each adapter resumes from what it saved in every release."""

import json
import runpy

import pytest
from harness import SOURCE

pytestmark = pytest.mark.filterwarnings("ignore")

EXPORTS = sorted(SOURCE.glob("tests/compat/*/adapters/*"))
assert EXPORTS


@pytest.mark.parametrize("export", EXPORTS, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_an_adapter_resumes_from_a_releases_checkpoint(node, export, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    programs = runpy.run_path(f"{export.parent}.py")
    series = json.loads((export / "epochd.json").read_text())["series"]
    node.report("import", "job", export, "--series", series)
    programs["seed"](2)
    programs[f"check_{export.name}"](node.socket)
