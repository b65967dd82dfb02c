"""The presets of `links`."""

from jgraph.tasks.presets.choosing import Preset

LINK_PRESETS: dict[str, Preset] = {"default": {"*": {"rescale": True}, "gcn": {"lr": 0.003}}}
