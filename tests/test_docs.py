"""The manual's code runs, its commands parse, and its links lead somewhere."""

import dataclasses
import importlib
import json
import re
import shlex
from pathlib import Path

import jax
import matplotlib
import pandas as pd
import pytest

import jgraph.cli
from docs import make_reference
from tests.support import ROOT, assert_close

PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
GOES_ON_FROM = {"lossy-halos.md": "your-code.md"}
"""Pages whose code continues another's."""
ON_CORA = "README.md", "tutorial.md"
"""Pages whose code needs real data, and so has tests of its own."""


def blocks(page, language):
    """Those after a comment `<!-- not run: why -->` are left out."""
    text = PAGES[page].read_text("utf-8")
    found = re.findall(rf"(<!-- not run.*\n)?```{language}\n((?s:.*?))```", text)
    return [code for skipped, code in found if not skipped]


def commands_of(pages):
    lines = "\n".join(code for page in pages for code in blocks(page, "sh")).replace("\\\n", "")
    return re.findall(r"python -m jgraph (.*)", lines)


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
        return names

    return run_all


@pytest.fixture
def cora(real_data):
    """The path of its files, since its name would download them."""
    return real_data / "planetoid" / "ind.cora.x"


def script_on(cora, page):
    script = "\n".join(blocks(page, "python")).replace('load("cora")', f"load({str(cora)!r})")
    assert str(cora) in script
    return script.replace("jax.devices()", "jax.devices()[:4]")


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in sorted(PAGES)
        if blocks(page, "python") and page not in (*GOES_ON_FROM.values(), *ON_CORA)
    ],
)
def test_the_code_of_a_page_runs(page, run):
    before = blocks(GOES_ON_FROM[page], "python") if page in GOES_ON_FROM else []
    run(before + blocks(page, "python"))


def test_the_readmes_model_learns_cora_alike_on_one_device_and_on_four(run, cora):
    script = script_on(cora, "README.md")
    assert len(script.splitlines()) <= 25
    run([script, "assert run.test_score >= 0.8 and run.result['devices'] == 4"])
    run([script.replace("layout=halo", "epochs=20").replace("run-cora", "alone")])
    sharded, alone = (pd.read_csv(f"{name}/metrics.csv").loss for name in ("run-cora", "alone"))
    assert_close(sharded[:20].to_numpy(), alone.to_numpy(), 1e-3)


def test_the_tutorials_commands_give_what_it_says(run, cora, capsys):
    for command in commands_of(["tutorial.md"]):
        words = shlex.split(command.replace("--data cora", f"--data {shlex.quote(str(cora))}"))
        assert jgraph.cli.main([*words, "--epochs", "20"] if words[0] == "nodes" else words) == 0
    assert blocks("tutorial.md", "text")[0] in capsys.readouterr().err
    assert len(pd.read_csv("predictions.csv")) == 2708
    assert json.loads(Path("run-cora/result.json").read_bytes())["test_score"] > 0.6


def test_the_tutorials_model_learns_alike_on_one_device_and_on_four(run, cora):
    names = run([script_on(cora, "tutorial.md")])
    alone, sharded = names["run"], names["sharded"]
    assert alone.test_score > 0.75 and sharded.result["devices"] == 4
    assert_close(sharded.history.loss.to_numpy(), alone.history.loss.to_numpy(), 1e-3)


def test_a_loop_of_ones_own_resumes_from_its_checkpoint_on_other_devices(run):
    setup, layer, _, loop, saving, *_ = blocks("your-code.md", "python")
    loop = loop.partition("for epoch")[0]

    def weights(devices, epochs, folder):
        on_devices = setup.replace("jax.devices()", f"jax.devices()[:{devices}]")
        training = saving.replace("done + 1, 4", f"done + 1, {epochs + 1}")
        names = run([on_devices, layer, loop, training.replace('"checkpoints"', repr(folder))])
        return names["done"], names["model"].own.kernel[...]

    _, unbroken = weights(4, 5, "unbroken")
    weights(4, 3, "broken")
    done, resumed = weights(2, 5, "broken")
    assert done == 3
    assert_close(resumed, unbroken, 1e-4)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
@pytest.mark.parametrize("notebook", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
@pytest.mark.slow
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
    commands = commands_of(PAGES)
    assert len(commands) > 20
    for command in (one for one in commands if "PRESET" not in one):
        with pytest.raises(Parsed):
            jgraph.cli.main(shlex.split(command.removesuffix("&"), comments=True))


def test_links_lead_to_a_file_and_a_heading():
    for page in PAGES.values():
        prose = re.sub(r"^    .*", "", page.read_text("utf-8"), flags=re.M)  # Without formulas.
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ], (page.name, target, anchor)


def test_the_reference_is_that_of_the_docstrings():
    assert PAGES["reference.md"].read_text("utf-8") == make_reference.page()


@pytest.mark.parametrize("task", jgraph.cli.COMMANDS)
def test_the_reference_has_every_flag_field_and_preset(task):
    text = PAGES["reference.md"].read_text("utf-8")
    section = text.partition(f"\n## jgraph.tasks.{task}\n")[2].partition("\n## ")[0]
    (signature,) = re.findall(r"^Config\((?s:.*?)```", section, re.M)
    for field in dataclasses.fields(importlib.import_module(f"jgraph.tasks.{task}").Config):
        assert re.search(rf"^  --{field.name.replace('_', '-')}[ ,]", section, re.M), field.name
        assert re.search(rf" {field.name}[=,)]", signature), field.name
    for preset in set(jgraph.cli.COMMANDS[task].presets) - {"default"}:
        assert f"| `{preset}` |" in text


def test_the_index_leads_to_every_page():
    index = PAGES["index.md"].read_text("utf-8")
    pages = {path.name for path in ROOT.glob("docs/*.md")} - {"index.md"}
    assert {page for page in pages if f"]({page})" not in index} == set()
