"""Say in words what a Plotly or Vega-Lite (Altair) chart shows."""

import base64
import json
import re
import struct
from typing import Any

_MAX_SHOWN = 8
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
    except (AttributeError, KeyError, TypeError, ValueError, struct.error):
        return "[A chart that could not be read]"
    return None


def _title(owner: dict[str, Any]) -> str:
    title = owner.get("title")
    text = title.get("text") if isinstance(title, dict) else title
    return f' "{text}"' if text else ""


def _values(values: Any) -> str:
    """List the first few values of a series, or give the range of a long numeric one."""
    if isinstance(values, dict):  # Plotly packs numeric arrays.
        packed = base64.b64decode(values["bdata"])
        values = [v for (v,) in struct.iter_unpack("<" + _STRUCT_CODES[values["dtype"]], packed)]
    numbers = [v for v in values if isinstance(v, int | float) and v == v]  # Drops NaN.
    if len(values) > _MAX_SHOWN and numbers:
        return f"{len(values)} values from {min(numbers):.6g} to {max(numbers):.6g}"
    shown = [f"{v:.6g}" if isinstance(v, float) else str(v)[:40] for v in values[:_MAX_SHOWN]]
    return ", ".join(shown) + (f", ... ({len(values)} values)" if len(values) > _MAX_SHOWN else "")


def _plotly(figure: dict[str, Any]) -> str:
    layout, traces = figure.get("layout", {}), figure["data"]
    axes = [f", {axis} axis{t}" for axis in "xy" if (t := _title(layout.get(f"{axis}axis", {})))]
    lines = [f"[Plotly chart{_title(layout)}{''.join(axes)}, {len(traces)} trace(s)]"]
    for trace in traces[:_MAX_SHOWN]:
        keys = [key for key in ("x", "y", "z", "labels", "values") if trace.get(key) is not None]
        data = "; ".join(f"{key}: {_values(trace[key])}" for key in keys)
        lines.append(
            f"{trace.get('type', 'scatter')} {trace.get('name') or ''}".strip() + f": {data}"
        )
    return "\n".join(lines)


def _vega(spec: dict[str, Any]) -> str:
    lines = [f"[Vega-Lite chart{_title(spec)}]"]

    def describe(view: dict[str, Any], data: dict[str, Any]) -> None:
        data = view.get("data", data)
        rows = data.get("values") or spec.get("datasets", {}).get(data.get("name"), [])
        if mark := view.get("mark"):
            lines.append(f"{mark['type'] if isinstance(mark, dict) else mark}, {len(rows)} rows")
        for channel, encoding in view.get("encoding", {}).items():
            if isinstance(encoding, dict) and ("field" in encoding or "aggregate" in encoding):
                field, how = encoding.get("field", ""), encoding.get("aggregate")
                column = [row[field] for row in rows if field in row]
                shown = f"{how}({field})" if how else field
                lines.append(f"{channel} = {shown}" + (f": {_values(column)}" if column else ""))
        for key in ("layer", "hconcat", "vconcat", "concat"):
            for child in view.get(key, [])[:_MAX_SHOWN]:
                describe(child, data)
        if "spec" in view:
            describe(view["spec"], data)

    describe(spec, {})
    return "\n".join(lines)
