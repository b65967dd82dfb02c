"""The manual's code runs, its commands parse, and its links lead somewhere."""

import json
import re
import shlex

import jax
import matplotlib
import pandas as pd
import pytest

import jgraph.cli
from docs import make_reference
from tests.support import ROOT, assert_close

PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
GOES_ON_FROM = {"lossy-halos.md": "library.md"}
"""Pages whose code continues another's."""


def blocks(page, language):
    """Those after a comment `<!-- not run: why -->` are left out."""
    text = PAGES[page].read_text("utf-8")
    found = re.findall(rf"(<!-- not run.*\n)?```{language}\n((?s:.*?))```", text)
    return [code for skipped, code in found if not skipped]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs pieces of code in one namespace, on the devices that the tests already have."""
    monkeypatch.chdir(tmp_path)
    update = jax.config.update
    monkeypatch.setattr(
        jax.config,
        "update",
        lambda name, value: name == "jax_num_cpu_devices" or update(name, value),
    )
    matplotlib.use("Agg")

    def run_all(pieces):
        names = {"__name__": "example"}
        for code in pieces:
            exec(code, names)

    return run_all


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in sorted(PAGES)
        if blocks(page, "python") and page not in GOES_ON_FROM.values()
    ],
)
def test_the_code_of_a_page_runs(page, run):
    before = blocks(GOES_ON_FROM[page], "python") if page in GOES_ON_FROM else []
    run(before + blocks(page, "python"))


def test_the_readmes_model_learns_cora_alike_on_one_device_and_on_four(run, monkeypatch, real_data):
    (script,) = re.findall(r"```python\n((?s:.*?))```", PAGES["README.md"].read_text("utf-8"))
    assert len(script.splitlines()) <= 25
    cora = jgraph.load(real_data / "planetoid" / "ind.cora.x")
    monkeypatch.setattr(jgraph, "load", lambda _: cora)
    script = script.replace("jax.devices()", "jax.devices()[:4]")
    run([script, "assert run.test_score >= 0.8 and run.result['devices'] == 4"])
    run([script.replace("layout=halo", "epochs=20").replace("run-cora", "alone")])
    sharded, alone = (pd.read_csv(f"{name}/metrics.csv").loss for name in ("run-cora", "alone"))
    assert_close(sharded[:20].to_numpy(), alone.to_numpy(), 1e-3)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
@pytest.mark.parametrize("notebook", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_a_notebook_runs(notebook, run):
    cells = json.loads((ROOT / "notebooks" / notebook).read_bytes())["cells"]
    run("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def test_every_command_has_flags_that_go_together(monkeypatch):
    class Parsed(Exception):
        pass

    def stop(*_, **__):
        raise Parsed

    monkeypatch.setattr(jgraph.cli, "join_processes", stop)
    for task in jgraph.cli.COMMANDS:
        monkeypatch.setattr(f"jgraph.tasks.{task}.run", stop)
    lines = "\n".join(code for page in PAGES for code in blocks(page, "sh")).replace("\\\n", "")
    commands = re.findall(r"python -m jgraph (.*)", lines)
    assert len(commands) > 20
    for command in (one for one in commands if "PRESET" not in one):
        with pytest.raises(Parsed):
            jgraph.cli.main(shlex.split(command.removesuffix("&"), comments=True))


def test_links_lead_to_a_file_and_a_heading():
    for page in PAGES.values():
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]


def test_the_reference_is_that_of_the_docstrings():
    assert PAGES["reference.md"].read_text("utf-8") == make_reference.page()
