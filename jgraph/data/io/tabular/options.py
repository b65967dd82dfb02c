"""What a user may say about their tables."""

import os
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from jgraph.errors import InputError

ROLES = "edges", "features", "labels"


def _is(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _flag(default: Any) -> Any:
    """A resumed run may change it, because the digest of what was read has the last word."""
    return field(default=default, metadata={"free": True})


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    edges: str | None = _flag(None)
    """An edge table or a sparse matrix, in place of --data or of the one in its folder."""
    features: str | None = _flag(None)
    """A table with a row for each node, JSON from node to feature ids, or an array."""
    labels: str | None = _flag(None)
    """A table or an array of labels. They may also be a column of --features. For a database, a
    table with the key of a row, a time and a label."""
    id_column: str | None = _flag(None)
    """The column with the nodes' ids. Any column may be given by its number, from 1. For a
    database, its table and the column of --labels that refers to it, as in customers.buyer."""
    label_column: str | None = _flag(None)
    """The column with the labels: Table.Column in a database, and a,b for several of molecules."""
    edge_columns: tuple[str, ...] = _flag(())
    """The edge table's columns of sources, of targets and, if wanted, of weights."""
    type_column: str | None = _flag(None)
    """The edge table's column of relations, which makes the graph a typed one. Columns source_type
    and target_type then give the types of the ends."""
    ignore_columns: tuple[str, ...] = _flag(())
    """Columns that are not to be features."""
    categorical_columns: tuple[str, ...] = _flag(())
    """Columns that are categories, whatever they look like."""
    directed: bool = _flag(False)
    """Take an edge table's rows as they are. By default each pair is linked once both ways."""
    header: Literal["auto", "yes", "no"] = _flag("auto")
    """Whether a table's first row is a header, unless it has a name like source or id."""
    decimal: Literal["auto", "point", "comma"] = _flag("auto")
    """The decimal mark of numbers such as 1,234."""
    missing_values: tuple[str, ...] = _flag(())
    """The words that mean no value, in place of NA, NULL, nan and the like. '' is blanks only."""

    def given_for_tables(self) -> dict[str, Any]:
        kinds = TableOptions, DatabaseOptions, MoleculeOptions
        own = (one for kind in kinds if isinstance(self, kind) for one in fields(kind))
        values = ((one, getattr(self, one.name)) for one in own)
        return {one.name: value for one, value in values if not _is(value, one.default)}

    def tidy_table_options(self) -> None:
        """From Python, a file may be a Path, and one column need not be in a tuple."""
        for name, value in self.given_for_tables().items():
            if name.endswith(("_columns", "_values")):
                value = tuple(map(str, [value] if isinstance(value, str | int) else value))
            elif name in ROLES and not isinstance(value, str | os.PathLike):
                raise InputError(
                    f"{name} must be a file's path, not a {type(value).__name__}. "
                    "Only jgraph.load and jgraph.predict take pandas frames"
                )
            elif name.endswith("_column") or isinstance(value, os.PathLike):
                value = str(value)
            object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class DatabaseOptions(TableOptions):
    """Databases"""

    schema: str | None = _flag(None)
    """A file of the tables' keys and time columns, like the schema.json in a run's folder."""
    time_column: str | None = _flag(None)
    """The column of --labels with each prediction's time, if several hold dates. No later row of
    the database is seen."""


@dataclass(frozen=True, kw_only=True)
class MoleculeOptions(TableOptions):
    """Data"""

    smiles_column: str | None = _flag(None)
    """In a table of molecules, the column of SMILES, if it is not plain which that is."""


@dataclass(frozen=True, kw_only=True)
class AllOptions(DatabaseOptions, MoleculeOptions):
    """Those of `load`."""


@dataclass(frozen=True, kw_only=True)
class LinkOptions:
    """Data"""

    bipartite: bool = _flag(False)
    """The table has users and items, whose ids are apart. Each user is recommended items."""
    relation: str | None = None
    """In a typed graph, the relation from users to items, if several join two types."""
    min_rating: float | None = None
    """Only items with at least this rating are links. The others are not recommended either."""
    time_column: str | None = _flag(None)
    """Split by this column of numbers or dates: the latest links are tested on."""
    split_column: str | None = _flag(None)
    """Split by this column, which says train, val or test for each link."""


class StoredLinkOptions(LinkOptions):
    """Those of a run. Other data need not have its column of times or of the split."""
