"""Choosing the model and its settings by the data."""

from dataclasses import fields
from typing import Any

from jgraph.config.data import FileSettings
from jgraph.config.sampling import depth_for
from jgraph.data.io import links as reader
from jgraph.errors import InputError
from jgraph.tasks.links.config import Config, without_effect
from jgraph.tasks.presets.choosing import from_preset
from jgraph.tasks.presets.links import ENCODED, LINK_PRESETS
from jgraph.training.run_folder import StoredRun, agreed


def preset(name: str, /, **settings: Any) -> Config:
    """A preset's settings, overridden by those given. Without a model, the data chooses one."""
    files = FileSettings(
        **{one.name: settings[one.name] for one in fields(FileSettings) if one.name in settings}
    )
    files.settle_files()
    if "model" in settings:
        return _with_model(name, files, settings)
    stored = agreed(lambda: _stored_model(settings.get("out", Config.out)))
    models = [stored] if stored else _models_for(files, settings)
    configs = [_with_model(name, files, settings | {"model": model}) for model in models]
    return next((one for one in configs if not without_effect(one)), configs[0])


def _with_model(name: str, files: FileSettings, given: dict[str, Any]) -> Config:
    config = from_preset(Config, without_effect, LINK_PRESETS, name, given)
    if given.get("metric") == "roc_auc" and config.kind != "pairs":
        raise InputError(f"--metric roc_auc is for a plain graph, and not for {config.kind}")
    own = dict(ENCODED) if config.encoder != "none" else {}
    if config.fanout:
        own |= depth_for(config.model, len(config.fanout), config.dense_layers)
    if protocol := reader.ogb_protocol(files.data):
        own |= {"metric": protocol.metric, "hits_at": protocol.hits_at or config.hits_at}
        own |= {"directed": protocol.directed and config.model == "ncn"}
    return from_preset(Config, without_effect, LINK_PRESETS, name, own | given) if own else config


def _models_for(files: FileSettings, given: dict[str, Any]) -> list[str]:
    """The first that takes all the `given` settings is chosen."""
    kind = reader.kind_of(files.data, files)
    if given.get("bipartite") or given.get("relation") or kind == "items":
        return ["lightgcn", "rgcn"]
    if kind == "triples" or given.get("encoder", "none") != "none":
        return ["complex", "gcn"] if reader.has_texts(files.data) else ["complex"]
    return ["ncn", "gcn"]


def _stored_model(out: Any) -> str | None:
    """A run goes on with the model that it began with."""
    run = StoredRun(out)
    if not run.settings.is_file() or run.record()["task"] != "links":
        return None
    return run.record()["settings"].get("model")
