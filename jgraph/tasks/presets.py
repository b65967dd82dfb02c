"""Named settings for the `nodes` task. They never choose the layout or the devices."""

from typing import Any

Preset = dict[str, dict[str, Any]]
"""Settings for any model under "*", and under a model's name what differs for that model."""

_PLANETOID: Preset = {"*": {"unit_rows": True, "hidden": 64, "dropout": 0.6, "epochs": 200}}
_SPMM_REFERENCE = {
    "model": "gcn",
    "bias": False,
    "dropout": 0.0,
    "weight_decay": 0.0,
    "epochs": 100,
}

PRESETS: dict[str, Preset] = {
    "cora": _PLANETOID,
    "citeseer": _PLANETOID,
    "pubmed": _PLANETOID,
    "cagnet": {"*": _SPMM_REFERENCE | {"hidden": 16}},
    "hetu": {"*": _SPMM_REFERENCE | {"hidden": 128, "split": (0.6, 0.2, 0.2)}},
    "hetu-narrow": {"*": _SPMM_REFERENCE | {"hidden": 64, "split": (0.6, 0.2, 0.2)}},
}
