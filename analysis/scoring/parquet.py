"""Rewrites a Parquet file as CSV, so that one set of rules reads both."""

import csv
import glob
import os
import re
from pathlib import Path

from . import limits
from .database import Database, literal, open_database
from .errors import Side
from .text import TOO_BIG, TOO_LONG

_DAMAGED = "its Parquet data is damaged or cut short; write the file again"
_SMALLER = "write it with fewer columns or smaller row groups, or as CSV"
_CELL_BYTES = 8  # Every cell counts this much towards the size limit, and text counts its length too.
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def write_as_csv(source: Path, copy: Path, side: Side) -> None:
    """`source` must be in a scratch folder, because DuckDB is given access to that folder."""
    import duckdb

    _check_footer(source, side)
    with open_database(source.parent, wide=False) as db:
        # DuckDB would otherwise write zoned times in the zone and the calendar of the machine.
        db.run("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
        try:
            _convert(db, literal(glob.escape(str(source))), copy, side)
        except duckdb.OutOfMemoryException:
            raise side.error(f"its Parquet data needs too much memory to unpack; {_SMALLER}") from None
        except (duckdb.Error, UnicodeDecodeError):
            raise side.error(_DAMAGED) from None


def _check_footer(source: Path, side: Side) -> None:
    """DuckDB loads the footer whole, outside its memory limit."""
    with source.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 8))
        length, magic = int.from_bytes(file.read(4), "little"), file.read()
    if magic != b"PAR1":
        raise side.error(_DAMAGED)
    if length > limits.PARQUET_FOOTER_BYTES:
        raise side.error(
            f"its Parquet footer is larger than {limits.PARQUET_FOOTER_BYTES // 2**20} MiB; "
            "write it with fewer columns or larger row groups, or as CSV"
        )


def _convert(db: Database, path: str, copy: Path, side: Side) -> None:
    table = f"read_parquet({path}, hive_partitioning = false)"
    types = tuple(row[1] for row in db.run(f"DESCRIBE FROM {table}").fetchall())
    if len(types) > limits.COLUMNS:
        raise side.error(f"it has more than {limits.COLUMNS:,} columns")
    for at, type in enumerate(types, start=1):
        if type.endswith("]") or type.startswith(("STRUCT", "MAP", "UNION", "VARIANT")):
            raise side.error(f"column {at} holds lists or records; drop it, or give each value a column")
    table += f" AS cells({', '.join(f'c{i}' for i in range(len(types)))})"
    _check_size(db, path, table, types, side)

    # DESCRIBE renames `A` beside `a`, so the names come from the schema, whose first entry is its root.
    _, *stored = (name for (name,) in db.run(f"SELECT name FROM parquet_schema({path})").fetchall())
    if len(stored) != len(types):
        raise side.error(_DAMAGED)
    # pandas stores an unnamed index last. In CSV it comes first, under an empty name.
    names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name in stored]
    order = sorted(range(len(names)), key=lambda i: bool(names[i]))
    cells = ", ',', ".join(_as_text(f"c{i}", types[i]) for i in order)
    with copy.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out, lineterminator="\n").writerow(" ".join(names[i].split()) for i in order)
        size = 0
        for (line,) in db.stream(f"SELECT concat({cells}, chr(10)) FROM {table}"):
            size += out.write(line)
            if size > limits.FILE_BYTES:
                raise side.error(TOO_BIG)


def _check_size(db: Database, path: str, table: str, types: tuple[str, ...], side: Side) -> None:
    cells, stated = db.row(f"""
        SELECT coalesce(sum(num_values), 0), coalesce(sum(total_uncompressed_size), 0)
        FROM parquet_metadata({path})""")
    room = limits.FILE_BYTES - cells * _CELL_BYTES
    if room < 0 or stated > limits.FILE_BYTES:
        raise side.error(TOO_BIG)
    # Parquet stores a repeated text once, so only reading the texts shows their full size.
    sizes = {"VARCHAR": "strlen", "JSON": "strlen", "BLOB": "octet_length"}
    texts = [f"{sizes[type]}(c{i})" for i, type in enumerate(types) if type in sizes]
    if texts:
        over = db.run(f"""
            SELECT total > {room}
            FROM (SELECT size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total
                  FROM (SELECT list_sum([{", ".join(texts)}])::BIGINT AS size FROM {table}))
            WHERE total > {room} OR size > {limits.LINE_BYTES} LIMIT 1""").fetchall()
        if over:
            raise side.error(TOO_BIG if over[0][0] else TOO_LONG)


def _as_text(column: str, type: str) -> str:
    if type in ("FLOAT", "DOUBLE"):
        # A whole number loses its ".0", so that an id stored as a float matches the same id in CSV.
        return f"if({column} = trunc({column}) AND abs({column}) < 1e18, {column}::BIGINT::VARCHAR, {column}::VARCHAR)"
    if type not in ("VARCHAR", "JSON", "BLOB"):
        return f"{column}::VARCHAR"
    text = f"decode({column})" if type == "BLOB" else column
    return f"""'"' || replace({text}, '"', '""') || '"'"""
