"""What users usually call their files and columns."""

import re
from collections import Counter
from collections.abc import Sequence

INDEX = "index"
_END = r"(node|id|user|vertex|page|item|name)"
SOURCE = re.compile(rf"({_END}_?)?(source|src|from|start|head|sender|origin|u)(_?{_END})*")
TARGET = re.compile(
    rf"({_END}_?)?(target|tgt|dst|dest|destination|to|end|tail|receiver|recipient|v)(_?{_END})*"
)
NUMBERED_END = re.compile(rf"{_END}(_?id)?_?[012ab]")
WEIGHT = re.compile(r"(edge_?)?(weights?|w|strength)")
EDGE_TYPE = re.compile(r"(\w+_)?type|etype|rel|relation")
NODE_ID = re.compile(r"(node_?|vertex_?)?id|node|vertex")
ANY_ID = re.compile(r"(.*_)?(id|ids|uuid|guid)|nodeid|userid|index|idx|unnamed_\d+")
LABEL = re.compile(r"(node_?)?(labels?|class|target)|y")
LABEL_LIKE = re.compile(r"(.*_)?(labels?|class|target|type|category|group)(_.*)?")
PLAIN = re.compile(r"source|target|src|dst|from|to|(node_?)?id|label|weight")
"""Those that are hardly ever an id."""
SPLIT = re.compile(r"split|set|subset")
ROLE = re.compile(
    r"source|src|from|start|head|sender|origin|target|tgt|dst|dest|destination|to|end|tail|receiver"
    r"|recipient|parent|child|friend|follow\w*|manager|neighbou?r|cit(ing|ed)|calle[re]|paye[re]"
    r"|left|right|first|second|other|prev\w*|next|in|out|[a-z]"
)
"""Words for an end's part in an edge, which say nothing of its kind."""
THING = re.compile(
    r"(item|movie|film|product|book|isbn|song|track|artist|game|business|tag|paper|venue|disease)s?"
)
"""Kinds of node that tables commonly link to nodes of another kind."""

FILES = {
    "edges": re.compile(r"edges?|edge_?list|links?|adj|adjacency|mtx"),
    "labels": re.compile(r"labels?|targets?|class(es)?|y"),
    "features": re.compile(r"features?|feats?|attrs?|attributes?|x|json"),
    "nodes": re.compile(r"nodes?|vertices"),
    "graph": re.compile(r"graph|network"),
}
"""A file has the first of these roles that a word of its name asks for."""


def tidy(name: str) -> str:
    """`Node ID`, `nodeId` and ` node_id` are one name."""
    name = re.sub(r"(?<=[a-z])I[dD]$", "_id", name)
    return re.sub(r"[\s!-/:-@\[-`{-~]+", "_", name).strip("_").casefold()


def distinct(names: Sequence[str]) -> list[str]:
    """Tidy, unless that would make two alike, as it would `CD4+` and `CD4-`."""
    counts = Counter(map(tidy, names))
    return [tidy(one) if counts[tidy(one)] == 1 else one.strip().casefold() for one in names]


def singular(name: str) -> set[str]:
    """What it may be in the singular."""
    return {name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)}


def is_usual(cell: str) -> bool:
    patterns = SOURCE, TARGET, NUMBERED_END, WEIGHT, NODE_ID, ANY_ID, LABEL
    return any(pattern.fullmatch(tidy(cell)) for pattern in patterns)


def matching(pattern: re.Pattern[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(name)]


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
