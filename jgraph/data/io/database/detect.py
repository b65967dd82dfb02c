"""Telling a database from other data, without reading its tables."""

from pathlib import Path

from jgraph.data.checks import reading
from jgraph.data.io.archives import plain_suffix
from jgraph.data.io.tabular import files
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.options import DatabaseOptions, TableOptions

_OF_DUCKDB = ".duckdb", ".ddb"
_SUFFIXES = ".db", ".db3", ".sqlite", ".sqlite3", *_OF_DUCKDB


def is_database(path: Path, options: TableOptions) -> bool:
    """A folder with a file of edges is one only if the options say so."""
    if path.is_file():
        if files.is_workbook(path):
            return isinstance(options, DatabaseOptions) and _has_several_sheets(path)
        return path.suffix.lower() in _SUFFIXES or is_duckdb(path) or _is_sqlite(path)
    is_other = options.edges or options.features or options.type_column
    if is_other or not (path.is_dir() and isinstance(options, DatabaseOptions)):
        return False
    tables = files.tables_in(path)
    if not tables or any(files.relation_of(one.name) for one in tables):
        return False
    roles = files.in_folder(path)
    table, is_dotted, _ = (options.label_column or "").partition(".")
    names_a_table = is_dotted and usual.tidy(table) in map(table_of, set(roles[""]) & set(tables))
    if options.schema or options.time_column or names_a_table:
        return True
    has_only_tables = sum(map(len, roles.values())) == len(tables) > 1
    return has_only_tables and not roles["edges"]


def table_of(path: Path) -> str:
    """The name of the table that a file holds."""
    return usual.tidy(path.name[: path.name.lower().rindex(plain_suffix(path))])


def is_duckdb(path: Path) -> bool:
    return _start(path)[8:12] == b"DUCK" or (
        path.suffix.lower() in _OF_DUCKDB and not _is_sqlite(path)
    )


def _is_sqlite(path: Path) -> bool:
    return _start(path) == b"SQLite format 3\0"


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def _has_several_sheets(path: Path) -> bool:
    from jgraph.data.io.tabular.workbook import read_workbook, sheet_names  # It loads pandas.

    with reading(path):
        return len(sheet_names(path)) > 1 and len(read_workbook(path)) > 1
