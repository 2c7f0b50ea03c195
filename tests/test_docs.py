"""The examples of today's docs and of the release run, and the tables match the code."""

import dataclasses
import json
import re
import subprocess
import sys

import nbclient
import nbformat
import pytest

import driftswarm as ds
from tests.helpers import DATA, FAMILIES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
RELEASED = sorted((DATA / "released" / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def script_of(path):
    if path.suffix == ".md":
        return "\n".join(blocks(path, "python"))
    cells = nbformat.read(path, as_version=4).cells
    return "\n".join(f"{cell.source}\n" for cell in cells if cell.cell_type == "code")


def scripts_to_run():
    """Today's scripts, and those of the release that no page or notebook of today contains."""
    today = [script_of(path) for path in (*PAGES, *NOTEBOOKS)]
    changed = [page for page in RELEASED if not any(script_of(page) in text for text in today)]
    scripts = {script_of(page): str(page.relative_to(ROOT)) for page in (*changed, *PAGES)}
    return {script: name for script, name in scripts.items() if script}


SCRIPTS = scripts_to_run()


@pytest.mark.long
@pytest.mark.exhaustive
@pytest.mark.parametrize("script", SCRIPTS, ids=SCRIPTS.get)
def test_python_examples_run(script, tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed
    assert not re.search(r"\bnan\b", printed, re.IGNORECASE)


@pytest.mark.parametrize(
    "text",
    sorted({text for page in PAGES + RELEASED for text in blocks(page, "toml")}),
    ids=lambda text: text[:20],
)
def test_study_examples_load(text, tmp_path):
    (tmp_path / "study.toml").write_text(text)
    assert ds.load_study(tmp_path / "study.toml") != ds.Study()


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_reference_has_every_public_name_once():
    pages = "".join(page.read_text() for page in (ROOT / "docs" / "reference").glob("*.rst"))
    listed = re.findall(r"^\.\. auto\w+:: driftswarm\.(\S+)$", pages, re.MULTILINE)
    inner = [
        f"{module}.{name}"
        for module in ("plot", "suite", "theory")
        for name in getattr(ds, module).__all__
    ]
    assert sorted(listed) == sorted([*ds.__all__, *inner])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_is_listed_with_its_defaults(family):
    reference = (ROOT / "docs" / "studies.md").read_text()
    for kind, cls in family.kinds().items():
        if cls.__module__.startswith("driftswarm"):
            (row,) = re.findall(rf"\| `{kind}` \| `{cls.__name__}` \|.*", reference)
            assert getattr(ds, cls.__name__) is cls
            for field in filter(lambda field: field.init, dataclasses.fields(cls)):
                plain = isinstance(field.default, int | float | str)
                assert (
                    f"`{field.name}" + (f" = {json.dumps(field.default)}`" if plain else "") in row
                )


@pytest.mark.long
@pytest.mark.exhaustive
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda p: p.stem)
def test_notebooks_run_and_draw(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
