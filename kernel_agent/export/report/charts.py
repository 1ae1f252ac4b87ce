"""Draw Plotly and Vega-Lite charts with no network, from their data and never from a cell's script.

A Vega-Lite chart is drawn here, as a picture. A Plotly chart is drawn in the page, by the copy of
plotly.js that comes with the plotly package.
"""

import base64
import importlib.util
import json
from collections.abc import Iterator
from html import escape
from math import ceil
from pathlib import Path
from typing import Any

INSTALL = "pip install 'kernel-agent[report]'"
_MAX_POINTS_IN_CHART, _MAX_POINTS_IN_PAGE = 20_000, 500_000
_MAX_CHART_BYTES = 3_000_000
_CAN_BE_THINNED = ("scatter", "scatterpolar", "box", "violin", "histogram")
_NEEDS_MAPS = ("choropleth", "scattergeo", "scattermap", "densitymap")
_NEEDS_WEBGL = ("scatter3d", "surface", "mesh3d", "cone", "streamtube", "volume", "isosurface")
_NEEDS_WEBGL_2D = ("splom", "parcoords")


class NotDrawnError(Exception):
    """A chart can't be in the report. The message is the reason, as a clause."""


def plotly_library() -> str:
    """The text of plotly.js. The package is not imported, since that is slow."""
    return _plotly_file().read_text(encoding="utf-8")


def _plotly_file() -> Path:
    package = importlib.util.find_spec("plotly")
    if package is None or package.origin is None:
        raise NotDrawnError(f"drawing it needs Plotly where kernel-agent runs: {INSTALL}")
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


def points_allowed(charts: int) -> int:
    """How many points each chart may hold, in a page of this many."""
    return max(500, min(_MAX_POINTS_IN_CHART, _MAX_POINTS_IN_PAGE // max(charts, 1)))


def plotly(figure: dict[str, Any], max_points: int) -> tuple[str, str]:
    """The element from which the page draws a figure, and a note on what it leaves out."""
    _plotly_file()
    traces = [_without_webgl(trace) for trace in figure["data"]]
    large = [t for t in traces if t["type"] in _CAN_BE_THINNED and _length(t) > 200]
    points = sum(map(_length, large))
    step, note = ceil(points / max_points), ""
    if step > 1:
        for trace in large:
            trace.update(_thinned_trace(trace, step))
        note = f"Drawn from 1 in every {step:,} of its {points:,} points, so it is approximate."
    layout = dict(figure.get("layout") or {})
    images = layout.pop("images", None) or ()
    layout["images"] = [i for i in images if str(i.get("source")).startswith("data:image/")]
    layout.pop("width", None)  # It follows the page's width.
    drawn = {"data": traces, "layout": layout, "frames": figure.get("frames") or []}
    text = json.dumps(drawn, separators=(",", ":")).replace("<", "\\u003c")
    if len(text) > _MAX_CHART_BYTES:
        raise NotDrawnError(
            f"it holds {len(text) / 1e6:.0f} MB of data, and the limit is "
            f"{_MAX_CHART_BYTES / 1e6:.0f} MB. Summarise the data before you plot it"
        )
    height = layout.get("height")
    height = int(min(max(height, 150), 3000)) if isinstance(height, int | float) else 420
    return (
        f'<div class="plotly-chart" style="height:{height}px">'
        f'<script type="application/json">{text}</script>'
        "<noscript>This chart needs JavaScript. Open the file in a browser.</noscript></div>"
    ), note


def _without_webgl(trace: dict[str, Any]) -> dict[str, Any]:
    """A copy of a trace, in a type that needs no `eval`, which the page forbids."""
    kind = str(trace.get("type", "scatter"))
    if kind.startswith(_NEEDS_MAPS):
        raise NotDrawnError("a map needs outlines or tiles from the network")
    if kind in (*_NEEDS_WEBGL, *_NEEDS_WEBGL_2D):
        raise NotDrawnError(f"a report can't draw Plotly's {kind} charts")
    return {**trace, "type": kind.removesuffix("gl")}


def _count(values: Any) -> int:
    """The length of a list, or of an array as Plotly packs it. 0 for anything else."""
    if isinstance(values, list):
        return len(values)
    if not isinstance(values, dict) or "bdata" not in values:
        return 0
    if "shape" in values:
        return int(str(values["shape"]).partition(",")[0])
    return len(values["bdata"].rstrip("=")) * 3 // 4 // int(values["dtype"][1])


def _length(trace: dict[str, Any]) -> int:
    return max(_count(trace.get(key)) for key in ("x", "y", "r"))


def _thinned_trace(trace: dict[str, Any], step: int) -> dict[str, Any]:
    length = _length(trace)
    thin: dict[str, Any] = _thinned(trace, length, step)
    if trace["type"] == "histogram":
        counts = "x" if trace.get("orientation") == "h" or "x" not in trace else "y"
        if trace.get("histfunc", "count") != "count":
            return trace  # A sum or a maximum of a sample would be far off.
        thin |= {"histfunc": "sum", counts: [step] * ceil(length / step)}
    elif trace["type"] == "scatter":
        for axis in {"x", "y"} - set(trace):  # Points without it are placed by their number.
            thin[f"d{axis}"] = trace.get(f"d{axis}", 1) * step
    return thin


def _thinned(value: Any, length: int, step: int) -> Any:
    """The value with every `step`-th item of each array in it that has an item for each point."""
    if _count(value) != length:
        if isinstance(value, dict):
            return {key: _thinned(inner, length, step) for key, inner in value.items()}
        return value
    if isinstance(value, list):
        return value[::step]
    packed = base64.b64decode(value["bdata"])
    size = len(packed) // length
    kept = b"".join(packed[at : at + size] for at in range(0, len(packed), size * step))
    thin = {**value, "bdata": base64.b64encode(kept).decode()}
    if "shape" in value:
        thin["shape"] = f"{ceil(length / step)},{str(value['shape']).partition(',')[2]}".rstrip(",")
    return thin


def vega(spec: dict[str, Any], description: str) -> str:
    """A Vega or Vega-Lite chart as an image, in which nothing can run or load."""
    try:
        import vl_convert
    except ImportError:
        raise NotDrawnError(f"drawing it needs vl-convert: {INSTALL}") from None
    if any(_addresses(spec)):
        raise NotDrawnError("it loads data from an address. Give it a data frame")
    is_lite = "/vega/" not in str(spec.get("$schema"))
    if spec.get("width") == "container":
        spec = {**spec, "width": 640}
    try:
        if is_lite:
            svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        else:
            svg = vl_convert.vega_to_svg(spec, allowed_base_urls=[])
    except ValueError as error:
        reason = " ".join(str(error).split())[:200]
        raise NotDrawnError(f"Vega could not draw it: {reason}") from None
    if len(svg) > _MAX_CHART_BYTES:
        png = base64.b64encode(vl_convert.svg_to_png(svg, scale=2)).decode()
        return f'<img src="data:image/png;base64,{png}" alt="{escape(description)}">'
    encoded = base64.b64encode(svg.encode()).decode()
    return f'<img src="data:image/svg+xml;base64,{encoded}" alt="{escape(description)}">'


def _addresses(part: Any) -> Iterator[Any]:
    """Every `url` of a specification, apart from a column of that name in its data."""
    if isinstance(part, list):
        for each in part:
            yield from _addresses(each)
    elif isinstance(part, dict):
        for key, inner in part.items():
            if key == "url":
                yield inner
            elif key not in ("values", "datasets"):
                yield from _addresses(inner)
