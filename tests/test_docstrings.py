import inspect
import re

import pytest

from jgraph import jraph_layers, layers, models


@pytest.mark.parametrize("module", [layers, models, jraph_layers], ids=lambda one: one.__name__)
def test_public_layers_and_models_describe_exactly_their_arguments(module):
    for name in module.__all__:
        found = getattr(module, name)
        constructor = found.__init__ if inspect.isclass(found) else found
        taken = set(inspect.signature(constructor).parameters) - {"self", "rngs"}
        section = inspect.cleandoc(found.__doc__).partition("\nArgs:\n")[2]
        described = set(re.findall(r"^    (\w+): \S", section, re.MULTILINE)) - {"rngs"}
        if constructor.__module__.startswith("jgraph"):
            assert described == taken, name
        else:  # Flax's own arguments change between its versions.
            assert described and described <= taken, name
