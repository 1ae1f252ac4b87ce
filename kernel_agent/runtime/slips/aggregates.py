"""Warn of rows that a grouping leaves out, and of arithmetic on text."""

from __future__ import annotations

import re
from typing import Any

from ..probes import Call
from ..variables.columns import may_have_missing
from . import series
from .findings import Site, checks, count, named, quoted, site_of
from .series import is_pandas, is_polars

AGGREGATORS = ("agg", "aggregate", "apply", "transform", "pivot_table", "sum")
_GROUPS = "core.groupby.groupby.GroupBy"
_GROUPERS = ("pivot_table", "crosstab", "value_counts")
_USES_COUNTS = r"normalize *= *True|\)\.(sum|div|to_dict|reset_index)\(|\) */"
_DATE_OUT_OF_ORDER = re.compile(
    r"(?i)\d\d?[/.-]\d\d?[/.-](\d{4}|\d\d)(\s|$)|(\d\d?[ -])?[a-z]{3,9}[ -](\d\d?,? )?\d{4}$"
)
_MONTH = re.compile(r"(?i)^[\d/. :-]+([ap]m)?$|jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec")


@checks("pandas.DataFrame.groupby", "pandas.Series.groupby")
def _grouped(call: Call) -> None:
    table, groups = call.args[0], call.result
    if not groups.dropna or (site := site_of(call, *_GROUPERS)) is None:
        return
    if any(each.f_code.co_name == "value_counts" for each in site.inside) and not _are_used(site):
        return
    keys = [key for key in _keys(groups) if len(key) == len(table) and series.has_missing(key)]
    if not keys or site.says(r"dropna\s*="):
        return
    left_out = keys[0].isna().to_numpy()
    for key in keys[1:]:
        left_out = left_out | key.isna().to_numpy()
    values = [f.f_locals.get("values") for f in site.inside if f.f_code.co_name == "pivot_table"]
    rows = count(len(table), "row")
    if values and isinstance(values[0], str) and values[0] in table.columns:
        has_value = table[[values[0]]].notna().any(axis=1).to_numpy()
        if not has_value.all():
            left_out = left_out & has_value
            rows = f"the {count(int(has_value.sum()), 'row')} with a value of {named(values[0])}"
    if not left_out.any():
        return  # Those rows have nothing to aggregate.
    names = " or ".join(named(key.name, "the key") for key in keys)
    if any(frame.f_code.co_name == "crosstab" for frame in site.inside):
        names = "a key"  # It gives the keys names of its own.
    site.warn(
        "groups_dropped",
        f"The grouping left out {int(left_out.sum()):,} of {rows}, in which "
        f"{names} is missing. dropna=False keeps them.",
    )


def _keys(groups: Any) -> list[Any]:
    """What a grouping goes by, however it was given: as columns, levels, arrays or functions."""
    grouper = vars(groups).get("_grouper") or groups.grouper
    if hasattr(grouper, "binlabels"):  # It has periods of time, and one more for missing dates.
        return [] if not grouper.binlabels.hasnans else _times(groups.obj, groups.keys)
    keys = []
    for each in grouper.groupings[:50]:
        if hasattr(values := each.grouping_vector, "dtype") and may_have_missing(values):
            keys.append(
                series.pandas().Series(values, dtype=values.dtype, name=each.name, copy=False)
            )
    return keys


def _times(table: Any, grouper: Any) -> list[Any]:
    name = getattr(grouper, "key", None)
    return [
        series.column(table, name) if series.has_columns(table, [name]) else table.index.to_series()
    ]


@checks("pandas.core.generic.NDFrame.resample")
def _resampled(call: Call) -> None:
    if (times := call.result.ax).hasnans and (site := site_of(call)):
        _warn_of_left_out(site, "resample", times, "")


@checks("pandas.core.base.IndexOpsMixin.value_counts")
def _counted(call: Call) -> None:
    column = call.args[0]
    if not is_pandas(column, "Series") or not call.argument(5, "dropna", True):
        return
    if (site := site_of(call)) is None or site.says(r"dropna\s*="):
        return
    if _are_used(site) and series.has_missing(column):
        _warn_of_left_out(site, "value_counts", column, " dropna=False keeps them.")


def _are_used(site: Site) -> bool:
    """Counts that are only shown mislead nobody, but shares and totals of them do."""
    if site.is_repeated or site.says(r"\.plot\b"):
        return False  # It is a survey of the data.
    name = re.match(r"\s*(\w+) *=[^=]", site.statement)
    is_added_up = name and re.search(rf"\b{name[1]}(\.sum\(| */)", site.source)
    return site.says(_USES_COUNTS) or bool(is_added_up)


def _warn_of_left_out(site: Site, method: str, key: Any, advice: str) -> None:
    site.warn(
        "groups_dropped",
        f"{method} left out {int(key.isna().sum()):,} of {count(len(key), 'row')}, in which "
        f"{named(key.name, 'the key')} is missing.{advice}",
    )


def _warn_of_text(site: Site, column: Any, outcome: str, *, is_alone: bool) -> None:
    """Among several columns, names and the like are summed by the way, and nobody looks."""
    if is_alone or series.holds_numbers_as_text(column):
        site.warn(
            "text_arithmetic",
            f"{named(column.name, 'The column')} is text, so {outcome} its "
            f"{count(len(column), 'value')}. Convert it to numbers first.",
            f"They include {quoted(series.first_values(column, 20))}.",
            None if is_alone else column.name,
        )


@checks("pandas.Series.sum", "pandas.Series.cumsum")
def _summed(call: Call) -> None:
    result = call.result
    is_text = isinstance(result, str) or (is_pandas(result, "Series") and series.is_text(result))
    if is_text and (site := site_of(call, *AGGREGATORS)):
        _warn_of_text(site, call.args[0], f"{call.name} joined and did not add", is_alone=True)


@checks(*(f"pandas.{owner}.{n}" for owner in ("DataFrame", _GROUPS) for n in ("sum", "mean")))
@checks("pandas.DataFrame.select_dtypes")
def _numbers_only(call: Call) -> None:
    """Numbers that are text are passed over, and the result does not show it."""
    if call.name == "select_dtypes":
        is_for_numbers = "number" in str(call.argument(1, "include"))
    else:
        is_for_numbers = bool(call.kwargs.get("numeric_only"))
    if is_for_numbers and (site := site_of(call, "agg", purpose="numbers")):
        for column in _columns_of(call.args[0]):
            if _are_amounts(column) and not series.is_id(column.name):
                _warn_of_text(site, column, f"{call.name} left out", is_alone=False)


def _columns_of(table: Any) -> list[Any]:
    """The first columns of a frame, or those that a grouping aggregates. A series is its own."""
    if is_polars(table):
        return list(table.get_columns()[:100]) if hasattr(table, "columns") else [table]
    table = table if series.is_frame_or_series(table) else table._obj_with_exclusions
    if table.ndim == 1:
        return [table]
    places = [n for n, kind in enumerate(table.dtypes.iloc[:100]) if kind.kind in "OTU"]
    return [table._ixs(place, axis=1) for place in places]


@checks("pandas.DataFrame.sum", "polars.DataFrame.sum")
def _columns_summed(call: Call) -> None:
    table, result = call.args[0], call.result
    if is_polars(table):
        columns, outcome = table.get_columns(), "sum gave null for"
    elif getattr(result, "dtype", None) is not None and result.dtype.kind in "OTU":
        columns, outcome = [column for _, column in table.items()], "sum joined and did not add"
    else:
        return
    if site := site_of(call, *AGGREGATORS):
        for column in filter(series.is_text, columns):
            _warn_of_text(site, column, outcome, is_alone=len(columns) == 1)


@checks("pandas.core.groupby.groupby.GroupBy.sum")
def _groups_summed(call: Call) -> None:
    groups, result = call.args[0], call.result
    kinds = [result.dtype] if result.ndim == 1 else result.dtypes
    if not any(kind.kind in "OTU" for kind in kinds):
        return
    if site := site_of(call, *AGGREGATORS):
        summed = groups._obj_with_exclusions
        columns = [summed] if summed.ndim == 1 else [column for _, column in summed.items()]
        for column in filter(series.is_text, columns):
            if result.ndim == 1 or column.name in result.columns:
                outcome = "sum joined and did not add"
                _warn_of_text(site, column, outcome, is_alone=len(columns) == 1)


@checks("pandas.Series._arith_method", "pandas.Series._binop")
def _combined(call: Call) -> None:
    if not is_pandas(call.result, "Series") or call.result.dtype.kind not in "OTU":
        return
    column, other, operator = call.args[:3]
    if (
        site := site_of(call, "new_method", "add", "mul", "multiply", "__iadd__", "__imul__")
    ) is None:
        return
    if operator.__name__ in ("mul", "rmul"):
        text = other if is_pandas(other, "Series") and not series.is_text(column) else column
        judge_joined(site, [text], "* repeated and did not multiply")
    elif operator.__name__ == "add" and is_pandas(other, "Series"):
        judge_joined(site, [column, other], "+ joined and did not add")


def judge_joined(site: Site, columns: list[Any], outcome: str) -> None:
    # Numbers that were made text on purpose are being joined into a code.
    is_meant = site.says(r"astype\(|zfill\(|\.str\b|strftime|cast\(")
    amounts = (series.is_numeric(c) or series.holds_numbers_as_text(c) for c in columns)
    if not is_meant and series.is_text(columns[0]) and all(amounts):
        _warn_of_text(site, columns[0], outcome, is_alone=True)


@checks(*(f"{lib}.Series.{name}" for lib in ("pandas", "polars") for name in ("max", "min")))
@checks(*(f"pandas.Series.{name}" for name in ("idxmax", "idxmin", "sort_values", "argsort")))
@checks(*(f"polars.Series.{name}" for name in ("sort", "arg_max", "arg_min", "top_k", "rank")))
@checks(*(f"{lib}.DataFrame.{name}" for lib in ("pandas", "polars") for name in ("max", "min")))
@checks(*(f"pandas.{_GROUPS}.{name}" for name in ("max", "min", "rank", "_idxmax_idxmin")))
@checks("pandas.core.generic.NDFrame.rank")
def _ordered(call: Call) -> None:
    table = call.args[0]
    if call.kwargs.get("key") or call.kwargs.get("numeric_only") or is_pandas(table, "Index"):
        return
    if site := site_of(call, *AGGREGATORS, "idxmax", "idxmin", "max", "min"):
        columns, method = _columns_of(table), call.name.replace("_idxmax_", "idxmax or ")
        is_alone = len(columns) == 1 and not hasattr(type(call.result), "columns")
        for column in columns:
            if is_alone or site.says(re.escape(str(column.name))):
                judge_order(site, column, method)


@checks(
    "pandas.DataFrame.sort_values",
    *(f"polars.DataFrame.{n}" for n in ("sort", "top_k", "bottom_k")),
)
def _sorted(call: Call) -> None:
    table, by = call.args[0], call.kwargs["by"] if "by" in call.kwargs else call.args[1:2]
    if call.kwargs.get("key") or (site := site_of(call, purpose="order")) is None:
        return
    for name in series.flattened(series.flattened([by]))[:5]:
        if is_polars(name) and hasattr(name, "meta") and name.meta.is_column():
            name = name.meta.output_name()
        if isinstance(name, str) and series.has_columns(table, [name]):
            judge_order(site, series.column(table, name), call.name)


@checks("pandas.core.base.IndexOpsMixin.__iter__")
def _listed(call: Call) -> None:
    column = call.args[0]
    if series.is_frame_or_series(column) and (site := site_of(call, purpose="order")):
        function = re.search(r"(?<![.\w])(max|min|sorted)\([^(),]*\)", site.statement)
        if function and str(column.name) in function[0]:
            judge_order(site, column, function[1])


def _are_amounts(column: Any) -> bool:
    """Codes of one length, such as years, are in the same order as text and as numbers."""
    if not series.is_text(column) or not series.holds_numbers_as_text(column):
        return False
    values = series.first_values(series.sample(column, 1000), 1000)
    return len({len(str(value)) for value in values}) > 1 or str(values[:1]).startswith("['-")


def _are_dates(column: Any) -> bool:
    """Whether a column is text for dates that do not begin with the year."""
    values = series.first_values(column, 10) if series.is_text(column) else []
    matches = (_DATE_OUT_OF_ORDER.match(str(v)) and _MONTH.search(str(v)) for v in values)
    return bool(values) and all(matches)


def judge_order(site: Site, column: Any, method: str) -> None:
    if _are_dates(column):
        text = f"{named(column.name, 'The column')} is text, so {method} went by the alphabet"
        site.warn(
            "text_arithmetic",
            f"{text} for its {count(len(column), 'date')}. Convert it to dates first.",
            f"They include {quoted(series.first_values(column, 20))}.",
        )
    elif _are_amounts(column):
        _warn_of_text(site, column, f"{method} went by the alphabet for", is_alone=True)


def judge_comparison(site: Site, column: Any, limit: Any) -> None:
    """A column was compared with a limit, by `<` or the like."""
    if isinstance(limit, str) and re.search(r"\d", limit):
        judge_order(site, column, "the comparison")
