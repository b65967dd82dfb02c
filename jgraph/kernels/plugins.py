"""Telling whether the installed CUDA plugins of JAX can work."""

import importlib.metadata
from collections.abc import Mapping

_PARTS = "plugin", "pjrt"


def installed() -> dict[str, str]:
    """The version of each package of JAX's CUDA plugins."""
    names = (f"jax-cuda{major}-{part}" for major in (12, 13) for part in _PARTS)
    return {
        name: found.version
        for name in names
        for found in list(importlib.metadata.distributions(name=name))[:1]
    }


def clash(versions: Mapping[str, str], jaxlib: str) -> str | None:
    """What is wrong with those plugins beside that version of jaxlib, and how to mend it."""
    majors = [major for major in (12, 13) if any(f"cuda{major}" in name for name in versions)]
    if len(majors) > 1:
        return (
            "JAX's plugins for CUDA 12 and CUDA 13 are both installed, and only one can be used. "
            "Remove the one that came second. On Colab, which has CUDA 13, run "
            "`pip uninstall jax-cuda12-plugin jax-cuda12-pjrt`"
        )
    for name, version in versions.items():
        if version != jaxlib:
            return (
                f"{name} is {version}, but jaxlib is {jaxlib}. "
                f'Run `pip install "jax[cuda{majors[0]}]=={jaxlib}"`'
            )
    return None
