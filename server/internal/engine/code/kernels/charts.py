"""Reads the data back out of a matplotlib figure, in the shapes of E2B's chart types.

python.py loads this at the first figure. The figure has been drawn, so its ticks have labels.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, Dict, List, Union  # noqa: UP035 - Python 3.8 evaluates the aliases.

import numpy
from matplotlib import category, collections, container, dates, patches

MAX_POINTS = 100_000  # in one figure; a larger one comes only as a picture

Chart = Dict[str, object]  # noqa: UP006
Elements = List[Chart]  # noqa: UP006
Coordinate = Union[float, str, None]  # noqa: UP007


def describe(figure: Any) -> Chart | None:
    """Returns None for a figure that has no axes, or too many points."""
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if not plots or sum(map(count_points, plots)) > MAX_POINTS:
        return None
    heading = figure._suptitle.get_text() if figure._suptitle else None
    charts = [describe_axes(axes) for axes in plots]
    if len(charts) > 1:
        return {"type": "superchart", "title": heading, "elements": charts}
    return {**charts[0], "title": charts[0]["title"] or heading}


def count_points(axes: Any) -> int:
    on_lines = sum(len(line.get_xydata()) for line in axes.lines)
    return on_lines + sum(len(dots.get_offsets()) for dots in axes.collections) + len(axes.patches)


def describe_axes(axes: Any) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    if axes.name == "rectilinear":
        if elements := slices(axes):
            return {"type": "pie", "title": title, "elements": elements}
        # The first that fits decides, since bars and boxes often have lines beside them.
        for kind, read in (
            ("bar", bars),
            ("box_and_whisker", boxes),
            ("scatter", dots),
            ("line", curves),
        ):
            if elements := read(axes):
                chart: Chart = {"type": kind, "title": title, "elements": elements}
                for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
                    chart.update(describe_axis(name, axis, ticks=kind in ("scatter", "line")))
                return chart
    return {"type": "unknown", "title": title, "elements": []}


def describe_axis(name: str, axis: Any, *, ticks: bool) -> Chart:
    label = axis.get_label_text() or None
    unit = re.search(r"\s\(([^()]+)\)|\[([^][]+)\]", label or "")
    fields: Chart = {"label": label, "unit": unit and (unit[1] or unit[2])}
    if ticks:
        fields["scale"] = scale(axis)
        fields["ticks"] = coordinates(axis, axis.get_ticklocs())
        fields["tick_labels"] = tick_labels(axis)
    return {f"{name}_{field}": value for field, value in fields.items()}


def scale(axis: Any) -> str:
    if isinstance(axis.get_units(), category.UnitData):
        return "categorical"
    locator = axis.get_major_locator()
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    # pandas counts a regular time series in periods of its own, and notes which on the axes.
    if isinstance(locator, dates.DateLocator) or "Date" in type(converter).__name__:
        return "datetime"
    return "datetime" if period(axis) else str(axis.get_scale())


def period(axis: Any) -> Any:
    return getattr(axis.axes, "freq", None) if axis is axis.axes.xaxis else None


def tick_labels(axis: Any) -> list[str]:
    # An axis that is shared with another has labels, though it does not show them.
    return [str(text) for text in axis.get_major_formatter().format_ticks(axis.get_ticklocs())]


def number(value: Any) -> float | None:
    """JSON has no NaN and no infinity."""
    return None if numpy.ma.is_masked(value) or not math.isfinite(value) else float(value)


def coordinates(axis: Any, values: Sequence[float]) -> list[Coordinate]:
    """Turns positions on an axis into numbers, or into ISO 8601 on an axis of time."""
    numbers = [number(value) for value in values]
    if scale(axis) != "datetime":
        return list(numbers)
    return [None if value is None else moment(axis, value) for value in numbers]


def moment(axis: Any, value: float) -> str:
    if frequency := period(axis):
        import pandas

        start = pandas.Period(ordinal=int(value), freq=frequency).to_timestamp()
        return f"{start.isoformat()}Z"
    return str(dates.num2date(value, tz="UTC").isoformat().replace("+00:00", "Z"))


def label_at(axis: Any, position: float) -> str:
    """Names a bar or a box by the tick at which it stands, or else by its position."""
    if scale(axis) == "datetime":
        return moment(axis, position)
    ticks = axis.get_ticklocs()
    named = (
        scale(axis) == "categorical" or type(axis.get_major_locator()).__name__ == "FixedLocator"
    )
    if named and len(ticks):
        return tick_labels(axis)[int(numpy.abs(ticks - position).argmin())]
    return f"{position:.12g}"


def own_label(artist: Any, fallback: str) -> str:
    label = str(artist.get_label() or "_")
    return fallback if label.startswith("_") else label  # That is how matplotlib marks its own.


def series(axes: Any, label: str, points: Any) -> Chart:
    xs, ys = coordinates(axes.xaxis, points[:, 0]), coordinates(axes.yaxis, points[:, 1])
    return {"label": label, "points": [[x, y] for x, y in zip(xs, ys) if None not in (x, y)]}


def data_lines(axes: Any) -> list[Any]:
    """Leaves out rules such as axhline, whose ends are not data."""
    return [line for line in axes.lines if line.get_transform() == axes.transData]


def curves(axes: Any) -> Elements:
    drawn = [line for line in data_lines(axes) if len(line.get_xydata())]
    return [
        series(axes, own_label(line, f"Line {i}"), line.get_xydata())
        for i, line in enumerate(drawn)
    ]


def dots(axes: Any) -> Elements:
    groups = [group for group in axes.collections if isinstance(group, collections.PathCollection)]
    return [
        series(axes, own_label(group, f"Group {i}"), group.get_offsets())
        for i, group in enumerate(groups)
    ]


def slices(axes: Any) -> Elements:
    return [
        {
            "label": own_label(wedge, ""),
            "angle": round(abs(float(wedge.theta2 - wedge.theta1)), 4),  # A pie has 32-bit floats.
            "radius": float(wedge.r),
        }
        for wedge in axes.patches
        if isinstance(wedge, patches.Wedge)
    ]


def bars(axes: Any) -> Elements:
    elements: Elements = []
    groups = [group for group in axes.containers if isinstance(group, container.BarContainer)]
    for i, group in enumerate(groups):
        # A histogram puts its label on its first bar.
        name = own_label(group, own_label(group[0], f"Group {i}") if group else "")
        for bar in group:
            if group.orientation == "horizontal":
                axis, middle = axes.yaxis, bar.get_y() + bar.get_height() / 2
                value = bar.get_width()
            else:
                axis, middle = axes.xaxis, bar.get_x() + bar.get_width() / 2
                value = bar.get_height()
            if number(value) is not None:
                label = label_at(axis, middle)
                elements.append({"label": label, "group": name, "value": float(value)})
    return elements


def boxes(axes: Any) -> Elements:
    """Finds box plots by the lines that matplotlib draws for each, which it does not keep together.

    They are an outline unless the box is filled, two whiskers, two caps, the median, perhaps
    the mean, and the outliers.
    """
    drawn = data_lines(axes)
    for across, axis in ((0, axes.xaxis), (1, axes.yaxis)):
        along = 1 - across
        starts = [i for i in range(len(drawn) - 2) if begins_box(drawn[i : i + 3], across)]
        elements: Elements = []
        for start, end in itertools.zip_longest(starts, starts[1:]):
            low, high, *rest = drawn[start:end]
            position = low.get_xydata()[0, across]
            own = [line for line in rest if is_centred(line.get_xydata(), across, position)]
            strokes = [line.get_xydata() for line in own if is_stroke(line, along)]
            marks = [line.get_xydata() for line in own if line.get_linestyle() == "None"]
            (first, least), (third, most) = low.get_xydata()[:, along], high.get_xydata()[:, along]
            capped = len(strokes) > 2 and strokes[0][0, along] == least
            outliers = [float(y) for mark in marks[-1:] for y in mark[:, along]]
            elements.append(
                {
                    "label": label_at(axis, position),
                    "min": float(least),
                    "first_quartile": float(first),
                    "median": float(strokes[2 if capped else 0][0, along]),
                    "third_quartile": float(third),
                    "max": float(most),
                    "outliers": [y for y in outliers if not least <= y <= most],
                }
            )
        if elements:
            return elements
    return []


def begins_box(three: Sequence[Any], across: int) -> bool:
    """Reports whether these are two whiskers in line, and then a stroke across them."""
    low, high, stroke = (line.get_xydata() for line in three)
    if not len(low) == len(high) == len(stroke) == 2:
        return False
    in_line = len({*low[:, across], *high[:, across]}) == 1
    centred = is_centred(stroke, across, low[0, across])
    return in_line and centred and is_stroke(three[2], 1 - across)


def is_centred(points: Any, across: int, position: float) -> bool:
    return len(points) > 0 and math.isclose(points[:, across].mean(), position, abs_tol=1e-9)


def is_stroke(line: Any, along: int) -> bool:
    points = line.get_xydata()
    level = len(points) == 2 and points[0, along] == points[1, along]
    return bool(level and points[0, 1 - along] != points[1, 1 - along])
