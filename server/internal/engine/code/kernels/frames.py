"""Turns a pandas data frame into a list for each column. python.py loads this at the first one."""

from __future__ import annotations

import json
import math
from typing import Any


def columns(frame: Any) -> dict[str, list[object]]:
    """Keeps the columns in order, after the index if that is more than row numbers."""
    index = frame.index
    named = []
    if index.nlevels > 1 or index.name is not None or index.dtype.kind not in "iu":
        for level, name in enumerate(index.names):
            fallback = f"level_{level}" if index.nlevels > 1 else "index"
            named.append((fallback if name is None else name, index.get_level_values(level)))
    named += [(name, frame.iloc[:, i]) for i, name in enumerate(frame.columns)]

    table: dict[str, list[object]] = {}
    taken = {str(name) for name, _ in named}
    for name, column in named:
        key, copy = str(name), 0
        while key in table or (copy and key in taken):  # As pandas names them when it reads CSV.
            copy += 1
            key = f"{name}.{copy}"
        table[key] = values(column)
    return table


def values(column: Any) -> list[object]:
    import pandas

    items = column.tolist()
    if all(map(is_exact, items)):
        return list(items)
    # pandas knows how to write dates and missing values, but it rounds numbers.
    others = pandas.Series([None if is_exact(item) else item for item in items], dtype=object)
    written = json.loads(others.to_json(orient="values", date_format="iso", default_handler=str))
    return [item if is_exact(item) else text for item, text in zip(items, written)]


def is_exact(item: object) -> bool:
    return isinstance(item, (int, str)) or (isinstance(item, float) and math.isfinite(item))
