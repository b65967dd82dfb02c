"""The command line: settings from flags, their help, and errors as a message and an exit status."""

import dataclasses
import functools
import importlib
import importlib.metadata
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import tyro

from jgraph.config.cluster import ClusterSettings, check_same_settings, join_processes
from jgraph.config.help import PRESET_HELP, help_text
from jgraph.distributed import coordination
from jgraph.errors import InputError, WriteError
from jgraph.tasks.presets.choosing import DEFAULT, Preset, differences
from jgraph.tasks.presets.federated import FEDERATED_PRESETS
from jgraph.tasks.presets.graphs import GRAPH_PRESETS
from jgraph.tasks.presets.links import LINK_PRESETS
from jgraph.tasks.presets.nodes import PRESETS
from jgraph.tasks.presets.pretrain import PRETRAIN_PRESETS
from jgraph.training.compiled import after_cache_error, keep_no_compilations
from jgraph.training.loop import DivergedError
from jgraph.training.run_folder import to_json

Config = TypeVar("Config")
Main = Callable[[Sequence[str]], int]


class Command(NamedTuple):
    summary: str
    example: str
    common: str
    """The settings that its help lists first."""
    presets: Mapping[str, Preset] = MappingProxyType({})


_TRAINING = "data preset model epochs patience hidden layers lr seeds devices layout out"
COMMANDS = {
    "nodes": Command(
        "train a model to predict labels for the nodes of one graph",
        "--data cora --out run",
        f"{_TRAINING} fanout",
        PRESETS,
    ),
    "links": Command(
        "train a model to predict links, recommend items or complete triples",
        "--edges friends.csv --out run",
        f"edges bipartite {_TRAINING}",
        LINK_PRESETS,
    ),
    "graphs": Command(
        "train a model to predict a label for each of many graphs",
        "--data PROTEINS.zip --preset proteins --folds 10 --out run",
        f"{_TRAINING} batch_size folds",
        GRAPH_PRESETS,
    ),
    "pretrain": Command(
        "train one encoder on several graphs, without their labels",
        "--data cora --preset cora --objective graphmae --out run",
        f"{_TRAINING} objective",
        PRETRAIN_PRESETS,
    ),
    "federated": Command(
        "train one model on simulated clients, with images or graphs",
        "--data cora --preset cora --out run",
        "data preset model rounds clients split_factor lr devices out",
        FEDERATED_PRESETS,
    ),
    "predict": Command(
        "write a run's predictions, for its own data or for new data",
        "--run run --out predictions.csv",
        "run data out overwrite top nodes queries embeddings",
    ),
    "evaluate": Command(
        "score a pretrained encoder on any graphs, or a federated run",
        "--run run --data citeseer",
        "run data out embeddings",
    ),
    "plan": Command(
        "estimate what each layout would cost for a graph and a model",
        "--data cora --devices 4",
        "data preset model hidden layers devices gpu memory link_speed",
        PRESETS,
    ),
    "partition": Command(
        "convert a graph once, to sample it from the disk or to read it in parts",
        "--data cora --devices 4 --out parts",
        "data devices layout out",
    ),
    "doctor": Command("check and time this machine's kernels, for a bug report", "", "nodes only"),
}


def exit_status(main: Main) -> Main:
    """Turn the errors that are not the program's fault into a line on standard error."""

    @functools.wraps(main)
    def guarded(arguments: Sequence[str]) -> int:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show
                return main(arguments)
        except (InputError, DivergedError, WriteError) as error:
            message, status = f"error: {error}", 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt as stop:
            message, status = str(stop) or "interrupted", getattr(stop, "status", 130)
        if coordination.count() > 1:
            coordination.end_all(message, status)
        print(message, file=sys.stderr)
        return status

    return guarded


def _show(message: Any, *_: Any, **__: Any) -> None:
    if coordination.is_first():
        print(f"warning: {after_cache_error(str(message))}", file=sys.stderr)


@exit_status
def main(arguments: Sequence[str]) -> int:
    name, *flags = arguments or [""]
    if name == "--version":
        print(f"jgraph {importlib.metadata.version('jgraph-jax')}")
        return 0
    if name not in COMMANDS:
        asked = name in ("-h", "--help")
        tasks = (f"  {task:<10} {command.summary}" for task, command in COMMANDS.items())
        usage = "usage: python -m jgraph TASK [--help] ...\n       python -m jgraph --version"
        print(usage, "", "tasks:", *tasks, sep="\n", file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    task, program = importlib.import_module(f"jgraph.tasks.{name}"), f"python -m jgraph {name}"
    if {"-h", "--help"} & set(flags):
        _, example, common, named = COMMANDS[name]
        defaults = differences(named.get(DEFAULT, {}))
        print(help_text(program, task.Config, example, common.split(), named, defaults))
        raise SystemExit(0)

    def parse() -> Any:
        if presets := COMMANDS[name].presets:
            return parse_with_preset(program, flags, task.Config, task.preset, presets)
        return tyro.cli(task.Config, prog=program, args=flags)

    if isinstance(config := parse(), ClusterSettings):
        if config.coordinator or config.cluster:
            keep_no_compilations()
        join_processes(config, check=False)
        if coordination.count() > 1:
            # The defaults depend on the run's folder, which only the first process may have.
            check_same_settings(config := parse())
    if not coordination.is_first():
        config = dataclasses.replace(config, progress=False)
    result = task.run(config)
    coordination.wait_for_all()  # The first may still be writing, and may yet fail.
    if coordination.is_first():
        print(to_json(dataclasses.asdict(result)))
    return int(bool(getattr(result, "failed", False)))


def parse_with_preset(
    program: str,
    flags: Sequence[str],
    config_type: type[Config],
    preset: Callable[..., Config],
    presets: Collection[str],
) -> Config:
    """Parse the fields of `config_type`, and `--preset`, which any other flag overrides."""
    names: Any = Literal[tuple(presets)]
    help_text = tyro.conf.arg(help=PRESET_HELP)
    extra = "preset", Annotated[names | None, help_text], dataclasses.field(default=None)
    with_preset = dataclasses.make_dataclass(
        "Flags",
        [extra],
        bases=(config_type,),
        frozen=True,
        kw_only=True,
        namespace={"__doc__": config_type.__doc__, "__post_init__": lambda self: None},
    )
    values = vars(tyro.cli(with_preset, prog=program, args=flags)).copy()
    name = values.pop("preset") or DEFAULT
    if name not in presets:
        return config_type(**values)
    spelled = {flag.partition("=")[0].replace("-", "_") for flag in flags}
    given = {key: value for key, value in values.items() if {f"__{key}", f"__no_{key}"} & spelled}
    return preset(name, **given)
