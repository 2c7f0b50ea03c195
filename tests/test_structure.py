import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PURE = ["backend", "core", "models", "worlds", "predictors", "simulation"]
LAYERS = [
    *PURE,
    "study",
    "theory",
    "streams",
    "forecasting",
    "judging",
    "report",
    "running",
    "suite",
]


def test_imports_point_one_way():
    package = ROOT / "src" / "driftswarm"
    assert {path.parent.name for path in package.glob("*/__init__.py")} == set(LAYERS) - {"running"}
    for rank, layer in enumerate(LAYERS):
        for file in (package / layer).rglob("*.py"):
            imported = set(re.findall(r"from driftswarm\.(\w+)", file.read_text()))
            assert imported <= set(LAYERS[: rank + 1]), file


@pytest.mark.extended
def test_laying_out_a_study_for_a_cluster_starts_no_backend():
    probe = (
        "import types, driftswarm as ds; from jax._src import xla_bridge; "
        "from driftswarm.study.execution import job, layout; "
        "cards = types.SimpleNamespace(hardware=layout.Hardware('gpu', 'card', 2**35, 1, 2, 2)); "
        "ds.summary(job.Job(ds.load_study(), cards).placeholder()); "
        "print(xla_bridge.backends_are_initialized())"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "False\n"


def test_importing_and_loading_a_study_is_light():
    probe = (
        "import sys, driftswarm; driftswarm.load_study(); from jax._src import xla_bridge; "
        "print(xla_bridge.backends_are_initialized(), "
        "{'pandas', 'xarray', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "False set()\n"
