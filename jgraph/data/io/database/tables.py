"""The tables of a SQLite or DuckDB file, a workbook or a folder. Nothing is ever written."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from jgraph.data.checks import check_unpacked, reading
from jgraph.data.io.database import detect
from jgraph.data.io.tabular import files, parquet
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.sheet import Sheet, is_parquet
from jgraph.data.io.tabular.workbook import read_workbook
from jgraph.errors import InputError, in_file

_SECONDS_FOR_A_LOCK = 2
_ROWS_AT_ONCE = 2**16
_LOCKED = "it is locked, since another program is writing to it. Close that one, or give a copy"
_DAMAGED = "it is damaged, or is no SQLite or DuckDB database"


class Tables(NamedTuple):
    sheets: dict[str, Sheet]
    declared: dict[str, Any] | None
    """The keys that a database declares, as a schema file has them."""


def read(source: Path, options: TableOptions, notes: list[str]) -> Tables:
    if source.is_dir():
        return Tables(_in_folder(source, options, notes), None)
    sheets, declared = {}, None
    with reading(source):
        check_unpacked(source.stat().st_size, in_memory=True)
        if files.is_workbook(source):
            tables = read_workbook(source)
        else:
            tables, declared = (_duckdb if detect.is_duckdb(source) else _sqlite)(source)
        if not tables:
            raise InputError("it has no tables")
    for name, table in zip(usual.distinct(list(tables)), tables.values(), strict=True):
        path = source.with_name(f"{source.name}:{name.replace('/', '_')}")
        if declared is None:
            sheets[name] = with_header(Sheet.of_cells(path, table, options, None), options)
        else:
            sheets[name] = _typed(path, table, options)
    return Tables(sheets, declared)


def read_file(path: Path, options: TableOptions) -> Sheet:
    """It may have no rows."""
    with reading(path):
        if is_parquet(path) and not pyarrow.parquet.read_metadata(path).num_rows:
            return _typed(path, pyarrow.parquet.read_table(path), options)
    return with_header(Sheet.read(path, options), options)


def with_header(sheet: Sheet, options: TableOptions) -> Sheet:
    told = "yes" if options.header == "auto" else options.header
    return sheet.settled(lambda cell, row: False, told, may_be_empty=True)


def _typed(path: Path, table: pa.Table, options: TableOptions) -> Sheet:
    notes: list[str] = []
    for place, column in enumerate(table.columns):
        if pa.types.is_binary(column.type):
            spelled = pa.array([(one or b"").hex() for one in column.to_pylist()], pa.string())
            table = table.set_column(place, table.column_names[place], spelled)
    sheet = Sheet.of_cells(
        path, parquet.plain_columns(path, parquet.Rows(table, 0), notes), options
    )
    sheet.notes.extend(notes)
    return sheet


def _in_folder(folder: Path, options: TableOptions, notes: list[str]) -> dict[str, Sheet]:
    labels = Path(options.labels or folder).expanduser().resolve()
    paths = [path for path in files.tables_in(folder) if path.resolve() != labels]
    others = {path for path in folder.glob("[!.]*") if path.is_file() and path.resolve() != labels}
    if unread := sorted(path.name for path in others - set(paths)):
        notes.append(f"files not read: {usual.listed(unread)}")
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(name := detect.table_of(path), path) != path:
            raise in_file(folder, f"{found[name].name} and {path.name} are both the table {name}")
    return {name: read_file(path, options) for name, path in found.items()}


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sqlite(path: Path) -> tuple[dict[str, pa.Table], dict[str, Any]]:
    address = f"{path.resolve().as_uri()}?mode=ro"
    tables, declared = {}, {}
    try:
        with contextlib.closing(sqlite3.connect(address, _SECONDS_FOR_A_LOCK, uri=True)) as engine:
            engine.text_factory = lambda text: text.decode(errors="backslashreplace")
            engine.execute("BEGIN")  # All tables are then read as they were at one moment.
            listed = engine.execute(
                "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' "
                "AND substr(name, 1, 7) != 'sqlite_'"
            )
            for (name,) in listed.fetchall():
                tables[name] = _as_strings(engine.execute(f"SELECT * FROM {_quoted(name)}"))
                declared[name] = _declared_in_sqlite(engine, name)
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise InputError(_LOCKED) from None
        is_damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        raise InputError(f"{_DAMAGED if is_damaged else 'it cannot be read'} ({error})") from None
    return tables, declared


def _as_strings(cursor: sqlite3.Cursor) -> pa.Table:
    """A column of SQLite may hold values of any type."""

    def spelled(value: Any) -> str:
        return value.hex() if isinstance(value, bytes) else "" if value is None else str(value)

    names = [column[0] for column in cursor.description]
    chunks: list[list[pa.Array]] = [[] for _ in names]
    while rows := cursor.fetchmany(_ROWS_AT_ONCE):
        for own, values in zip(chunks, zip(*rows, strict=True), strict=True):
            own.append(pa.array(list(map(spelled, values)), pa.string()))
    return pa.table([pa.chunked_array(own, pa.string()) for own in chunks], names)


def _declared_in_sqlite(engine: sqlite3.Connection, table: str) -> dict[str, Any]:
    primary = engine.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [table])
    foreign: dict[int, dict[str, Any]] = {}
    query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
    for number, parent, column, to in engine.execute(query, [table]):
        key = foreign.setdefault(number, {"columns": [], "table": parent, "to": []})
        key["columns"].append(column)
        key["to"] += [] if to is None else [to]
    return {"primary_key": [name for (name,) in primary], "foreign_keys": list(foreign.values())}


def _duckdb(path: Path) -> tuple[dict[str, pa.Table], dict[str, Any]]:
    import duckdb

    def named(schema: str, table: str) -> str:
        return table if schema == "main" else f"{schema}.{table}"

    settings: dict[str, Any] = {"autoinstall_known_extensions": False}
    tables: dict[str, pa.Table] = {}
    declared: dict[str, Any] = {}
    try:
        with duckdb.connect(path, read_only=True, config=settings) as engine:
            engine.execute("SET enable_progress_bar = false")
            listed = engine.execute("SELECT schema_name, table_name FROM duckdb_tables()")
            for schema, table in listed.fetchall():
                rows = engine.sql(f"SELECT * FROM {_quoted(schema)}.{_quoted(table)}")
                tables[named(schema, table)] = rows.to_arrow_table()
                declared[named(schema, table)] = {"foreign_keys": []}
            constraints = engine.execute(
                "SELECT schema_name, table_name, constraint_type, constraint_column_names, "
                "referenced_table, referenced_column_names FROM duckdb_constraints()"
            )
            for schema, table, kind, columns, parent, to in constraints.fetchall():
                own = declared[named(schema, table)]
                if kind == "PRIMARY KEY":
                    own["primary_key"] = columns
                elif kind == "FOREIGN KEY":
                    key = {"columns": columns, "table": named(schema, parent), "to": to}
                    own["foreign_keys"].append(key)
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        is_locked = isinstance(error, duckdb.ConnectionException) or "set lock" in cause
        raise InputError(_LOCKED if is_locked else f"{_DAMAGED} ({cause})") from None
    return tables, declared
