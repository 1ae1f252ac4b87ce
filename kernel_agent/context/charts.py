"""Say in words what a Plotly or Vega-Lite (Altair) chart shows."""

import base64
import json
import re
import struct
from collections.abc import Sequence
from typing import Any

from kernel_agent.context import aggregation

_MAX_PARTS = 12
_FEW_POINTS = 2
_MAX_POINTS, _MIN_POINTS, _POINTS_IN_CHART = 60, 12, 240
"""A series is listed in full up to its share of the chart's points, within these bounds."""
_STRUCT_CODES = {
    "f8": "d",
    "f4": "f",
    "i4": "i",
    "u4": "I",
    "i2": "h",
    "u2": "H",
    "i1": "b",
    "u1": "B",
}


def specification(bundle: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The chart in a MIME bundle, with "plotly" or "vega". Raises ValueError for a broken one."""
    for mime, value in bundle.items():
        if mime.startswith("application/vnd.plotly"):
            return "plotly", value
        if mime.startswith("application/vnd.vega"):
            return "vega", value
    # Altair's default renderer embeds the specification in a script.
    html = bundle.get("text/html", "")
    if "vegaEmbed" in html and (start := re.search(r"\}\)\((?=\{)", html)):
        return "vega", json.JSONDecoder().raw_decode(html, start.end())[0]
    return None


def summarise(bundle: dict[str, Any]) -> str | None:
    """Describe the chart in a MIME bundle, or return None if it holds none."""
    try:
        if found := specification(bundle):
            return _plotly(found[1]) if found[0] == "plotly" else _vega(found[1])
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error):
        return "[A chart that could not be read]"
    return None


def _title(owner: dict[str, Any]) -> str:
    title = owner.get("title")
    text = title.get("text") if isinstance(title, dict) else title
    return f' "{text}"' if text else ""


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    return re.sub(r"T00:00:00(\.0+)?$", "", str(value))[:40]


def _points(columns: dict[str, Sequence[Any]], most: int) -> str:
    """Every point, or for a long series its ends and where each of its numbers peaks."""
    points = list(zip(*columns.values(), strict=False))

    def listed(some: Sequence[tuple[Any, ...]]) -> str:
        texts = [", ".join(map(_shown, point)) for point in some]
        return ", ".join(texts) if len(columns) == 1 else " ".join(f"({text})" for text in texts)

    label = ", ".join(columns)
    if len(points) <= _FEW_POINTS:
        return "; ".join(f"{name}: {', '.join(map(_shown, columns[name]))}" for name in columns)
    if len(points) <= most:
        return f"{label}: {listed(points)}"
    parts = [f"{label}: {len(points):,} points, {listed(points[:3])} ... {listed(points[-2:])}"]
    for place, name in enumerate(columns):
        numeric = [point for point in points if aggregation.is_number(point[place])]
        if numeric:
            low, high = (pick(numeric, key=lambda point: point[place]) for pick in (min, max))
            parts.append(f"lowest {name} {listed([low])}, highest {listed([high])}")
    return "; ".join(parts)


def _unpacked(values: Any) -> list[Any]:
    if isinstance(values, dict):  # Plotly packs numeric arrays.
        packed = base64.b64decode(values["bdata"])
        return [v for (v,) in struct.iter_unpack("<" + _STRUCT_CODES[values["dtype"]], packed)]
    return [v for item in values for v in (item if isinstance(item, list) else [item])]


def _plotly(figure: dict[str, Any]) -> str:
    layout, traces = figure.get("layout", {}), figure["data"]
    axes = [f", {axis} axis{t}" for axis in "xy" if (t := _title(layout.get(f"{axis}axis", {})))]
    lines = [f"[Plotly chart{_title(layout)}{''.join(axes)}, {len(traces)} trace(s)]"]
    if layout.get("barnorm") or any(trace.get("groupnorm") for trace in traces):
        lines.append("[The values below are not drawn as they are, but as shares of their stack.]")
    most = min(_MAX_POINTS, max(_MIN_POINTS, _POINTS_IN_CHART // max(len(traces), 1)))
    for trace in traces[:_MAX_PARTS]:
        kind = trace.get("type", "scatter")
        keys = [key for key in ("x", "y", "z", "labels", "values") if trace.get(key) is not None]
        columns, remark = _as_drawn(kind, trace, {key: _unpacked(trace[key]) for key in keys})
        if len(set(map(len, columns.values()))) > 1:  # A grid, as of a heat map.
            data = "; ".join(_points({key: values}, most) for key, values in columns.items())
        else:
            data = _points(dict(columns), most) if columns else ""
        lines.append(f"{kind} {trace.get('name') or ''}".strip() + f"{remark}: {data}")
    if len(traces) > _MAX_PARTS:
        lines.append(f"[{len(traces) - _MAX_PARTS} more traces are not listed]")
    return "\n".join(lines)


def _as_drawn(
    kind: str, trace: dict[str, Any], columns: dict[str, list[Any]]
) -> tuple[dict[str, list[Any]], str]:
    """Aggregate a trace's values as Plotly does in the browser, or remark that it will."""
    key, value = ("y", "x") if trace.get("orientation") == "h" else ("x", "y")
    how = "sum"
    if kind == "pie":
        key, value = "labels", "values"
    elif kind == "histogram":
        key, value = (key, value) if key in columns else (value, key)
        how = {"avg": "mean"}.get(trace.get("histfunc", ""), trace.get("histfunc", "count"))
        is_binned = any(map(aggregation.is_continuous, columns.get(key, ())[:20]))
        if is_binned or trace.get("histnorm") or trace.get("cumulative"):
            return columns, " (its raw data, which is drawn in bins)"
    elif kind != "bar":
        is_summary = kind.startswith(("box", "violin", "histogram"))
        return columns, " (its raw data, which is drawn as a distribution)" if is_summary else ""
    keys = columns.get(key, [])
    if not keys or (kind != "histogram" and len(set(keys)) == len(keys) and value in columns):
        return columns, ""
    how = how if value in columns else "count"
    groups = aggregation.grouped(keys, columns.get(value, keys))
    totals = [aggregation.FUNCTIONS[how](values) for values in groups.values()]
    return {key: list(groups), "count" if how == "count" else f"{how}({value})": totals}, ""


def _vega(spec: dict[str, Any]) -> str:
    lines = [f"[Vega-Lite chart{_title(spec)}]"]

    def describe(view: dict[str, Any], outer: dict[str, Any]) -> None:
        encoding = outer["encoding"] | view.get("encoding", {})
        facet = view.get("facet", {})
        encoding |= {"facet": facet} if "field" in facet else facet
        own = {
            "data": view.get("data", outer["data"]),
            "encoding": encoding,
            "transform": [*outer["transform"], *view.get("transform", ())],
        }
        if (mark := view.get("mark")) and len(lines) <= _MAX_PARTS:
            data = own["data"]
            rows = data.get("values") or spec.get("datasets", {}).get(data.get("name"), [])
            lines.append(_mark(mark["type"] if isinstance(mark, dict) else mark, rows, own))
        for key in ("layer", "hconcat", "vconcat", "concat"):
            for child in view.get(key, [])[:_MAX_PARTS]:
                describe(child, own)
        if "spec" in view:
            describe(view["spec"], own)

    describe(spec, {"data": {}, "encoding": {}, "transform": []})
    return "\n".join(lines)


def _mark(kind: str, rows: list[dict[str, Any]], view: dict[str, Any]) -> str:
    given = [
        (name, each)
        for name, value in view["encoding"].items()
        for each in (value if isinstance(value, list) else [value])
        if isinstance(each, dict) and ("field" in each or "aggregate" in each)
    ]
    # A tooltip's field splits the groups as any other does. Without groups it adds nothing.
    is_grouped = any("aggregate" in each for _, each in given)
    channels: dict[str, dict[str, Any]] = {}
    for name, each in sorted(given, key=lambda pair: pair[0] == "tooltip"):
        is_new = aggregation.label(each) not in map(aggregation.label, channels.values())
        if name != "tooltip" or (is_grouped and is_new):
            channels[name if name not in channels else f"{name} {len(channels)}"] = each
    labels = {name: f"{name} = {aggregation.label(each)}" for name, each in channels.items()}
    is_summary = kind in ("boxplot", "errorbar", "errorband")
    columns = None if view["transform"] or is_summary else aggregation.drawn(rows, channels)
    if not rows or columns is None:
        return (
            f"{kind} of {len(rows):,} rows: {', '.join(labels.values())}. The browser works out "
            "the values that are drawn. Print them to see them."
        )
    points = _points({labels[name]: values for name, values in columns.items()}, _MAX_POINTS)
    return f"{kind} of {len(rows):,} rows, {points}"
