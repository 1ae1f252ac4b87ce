"""Look at the steps within polars' expressions, and pass each to the check for its kind.

A step's input is seen by working out that part of the expression again. On a long table this is
done for a sample first, and for all rows only if the sample shows a slip.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..probes import Call
from . import aggregates, casts, conversions, dates, series, spellings
from .findings import Site, checks, count, named, site_of

_LONG, _MAX_TEXT, _MAX_STEPS = 100_000, 5_000, 60
_CANNOT_BE_REPEATED = re.compile(r"python|\bmap|_map\(|fold\(|reduce\(|shuffle|sample|\.so:|\.pyd:")
"""It runs the person's functions or a plugin, or draws random numbers."""
_CONVERSIONS = {
    *("cast", "strict_cast", "replace_strict", "replace", "python_udf", "list.get"),
    *("str.strptime", "str.to_integer", "str.to_decimal", "str.extract"),
}
_CONDITIONS = {"==", "!=", "is_in", "str.contains", "str.starts_with", "str.ends_with"}
_ORDERS = {"max", "min", "arg_max", "arg_min", "sort", "arg_sort", "rank", "top_k", "bottom_k"}
_COMPARISONS = {"<", "<=", ">", ">=", "is_between"}
_OF_TEXT = {*_CONDITIONS, *_ORDERS, *_COMPARISONS, "+", "sum_horizontal"}
_OF_TEXT |= {"str.replace", "str.replace_all"}


class _Step(NamedTuple):
    """One method or operator in an expression."""

    method: str
    source: Any
    """The expression that it is applied to."""
    arguments: list[Any]
    whole: Any
    """The source with this step applied."""
    later: tuple[str, ...]
    """The methods that are then applied to it, outermost first."""


def can_be_repeated(expression: Any) -> bool:
    text = re.sub(r'"[^"]*"', "", str(expression))
    if _CANNOT_BE_REPEATED.search(text):
        return False
    # A rank's text does not show that it breaks ties at random.
    return ".rank(" not in text or '"Random"' not in expression.meta.serialize(format="json")


def _steps(expression: Any, later: tuple[str, ...] = ()) -> Iterator[_Step]:
    if not (inputs := expression.meta.pop()[::-1]):
        return
    text = str(expression)
    if text.startswith(".when("):
        method = "when"
    else:
        match = re.match(r"\.([\w.]+)\(|\) (\S+) ", text.partition(str(inputs[0]))[2])
        method = (match[1] or match[2]) if match else ""
    yield _Step(method, inputs[0], inputs[1:], expression, later)
    for each in inputs:
        yield from _steps(each, (*later, method))


def _literals(step: _Step) -> list[Any]:
    """The values of the step's first argument. Empty unless it is typed in the code."""
    if not step.arguments or step.arguments[0].meta.pop() or step.arguments[0].meta.root_names():
        return []
    values = series.polars().select(step.arguments[0]).to_series().head(200).to_list()
    return series.flattened(values)


@checks(*(f"polars.DataFrame.{n}" for n in ("with_columns", "select", "filter", "remove")))
@checks("polars.dataframe.group_by.GroupBy.agg", "polars.DataFrame.group_by")
def _evaluated(call: Call) -> None:
    table = call.args[0].df if call.name == "agg" else call.args[0]
    if not table.height or (site := site_of(call, purpose="expressions")) is None:
        return
    polars = series.polars()
    given = [*((None, each) for each in series.flattened(call.args[1:])), *call.kwargs.items()]
    for name, expression in given[:_MAX_STEPS]:
        if call.name == "filter" and name and isinstance(expression, str):
            expression = polars.col(name) == expression
        if not isinstance(expression, polars.Expr) or len(str(expression)) > _MAX_TEXT:
            continue
        target = name or expression.meta.output_name(raise_if_undetermined=False)
        made = None
        if call.name in ("with_columns", "select") and target in call.result.columns:
            made = series.column(call.result, target)
        for step, _ in zip(_steps(expression), range(_MAX_STEPS)):
            # A part may make no sense alone, as within `list.eval`.
            with suppress(polars.exceptions.PolarsError):
                _check(site, call, table, step, made)
    is_unnamed = call.name == "with_columns" and "literal" in call.result.columns
    if is_unnamed and "literal" not in table.columns and not site.says("literal"):
        site.warn("no_effect", "with_columns made a column `literal`, since it was given no name.")


def _check(site: Site, call: Call, table: Any, step: _Step, made: Any) -> None:
    """`made` is the column that the whole expression gave, if the result has it."""
    is_last = made is not None and len(made) == table.height and set(step.later) <= {"alias"}
    if step.method == "when" and is_last:
        _check_cases(site, table, step, made)
    if not can_be_repeated(step.source):
        return
    if step.method in _CONVERSIONS:
        _check_conversion(site, table, step, made, is_last=is_last)
    if not can_be_repeated(step.whole):
        return
    has_rows = call.name == "filter" and call.result.height and set(step.later) <= {"&"}
    if has_rows and step.method in _CONDITIONS - {"!=", "is_in"}:
        return  # The rows that are left show that it holds for some.
    if step.method in _COMPARISONS | {"=="} and step.later[-1:] in (("filter",), ("mean",)):
        _check_limit(site, table, step)
    if step.method not in _OF_TEXT and step.method not in ("replace", "sort_by"):
        return
    source = step.source
    if step.method == "sort_by":
        source = step.arguments[0]
    if not _may_be_text(table, source):
        return
    for column in _evaluate(table, source, is_whole=source.meta.is_column()):
        if series.has_labels(column):
            _check_text(site, call, table, step, column)


def _check_limit(site: Site, table: Any, step: _Step) -> None:
    if step.source.meta.is_column() and _literals(step) and not _holds_for_some(table, step.whole):
        (column,) = _evaluate(table, step.source, is_whole=True)
        if series.is_numeric(column):
            spellings.judge_limit(site, column)


def _may_be_text(table: Any, expression: Any) -> bool:
    names = expression.meta.root_names()
    return not names or any(series.has_labels(table.get_column(name)) for name in names)


def _evaluate(table: Any, expression: Any, *, is_whole: bool) -> list[Any]:
    """The columns that an expression gives: for all rows, or for a sample if the table is long."""
    names = list(dict.fromkeys(expression.meta.root_names()))
    is_simple = bool(names) and not expression.meta.has_multiple_outputs()
    if not is_whole and table.height > _LONG:
        columns = map(table.get_column, names) if is_simple else table.get_columns()
        table = series.polars().DataFrame([series.sample(column) for column in columns])
    if is_simple and expression.meta.is_column():
        return [table.get_column(names[0])]
    found: list[Any] = table.select(expression).get_columns()
    return found


def _check_conversion(site: Site, table: Any, step: _Step, made: Any, *, is_last: bool) -> None:
    is_map = step.method in ("replace", "replace_strict", "python_udf")
    has_fallback = {"when", "coalesce", "is_null", "is_not_null", "null_count"} & {*step.later}
    if has_fallback or (is_map and "fill_null" in step.later):
        return
    may_lose = step.method != "strict_cast" and (not is_last or made.null_count())
    target = None if made is None else made.name
    is_whole = bool(is_last and may_lose)
    if not is_last and not can_be_repeated(step.whole):
        return
    if is_last and not may_lose and step.method not in ("str.strptime", "str.extract"):
        kinds = table.lazy().select(step.source).collect_schema().dtypes()
        if "cast" not in step.method or not any(kind.is_numeric() for kind in kinds):
            return  # No value is missing, and no number can have changed.
    while True:
        befores = _evaluate(table, step.source, is_whole=is_whole)
        if is_last:
            afters = [made if len(made) == len(befores[0]) else series.sample(made)]
        else:
            afters = _evaluate(table, step.whole, is_whole=is_whole)
        pairs = [(a, b) for a, b in zip(befores, afters) if len(a) == len(b)]
        is_sample = not is_whole and table.height > _LONG
        if not is_sample or not any(casts.may_differ(*pair) for pair in pairs):
            break
        is_whole = True
    for before, after in pairs:
        column = after.name if step.whole.meta.has_multiple_outputs() else target
        if may_lose and not (step.method == "replace" and before.dtype == after.dtype):
            conversions.report_losses(site, "The conversion", before, after, column=column)
        if step.method in ("cast", "strict_cast"):
            casts.check_numbers(site, "cast", before, after, column)
        elif step.method == "str.extract":
            conversions.check_extracted(site, before, after, column)
        elif step.method == "str.strptime" and series.is_text(before):
            form = re.findall(r'"format":(null|"[^"]*")', step.whole.meta.serialize(format="json"))
            given = form[-1].strip('"') if form and form[-1] != "null" else None
            dates.check_parsed(site, before, after, given, column=column)


def _check_cases(site: Site, table: Any, step: _Step, made: Any) -> None:
    """Several `when`s on one column are a map, and without `otherwise` the rest become null."""
    text, names = str(step.whole), set(step.whole.meta.root_names())
    has_no_fallback = ".otherwise(null)" in text and not site.says(r"otherwise\(")
    if text.count(".when(") > 1 and has_no_fallback and len(names) == 1:
        action, before = "when, which has no otherwise,", table.get_column(names.pop())
        conversions.report_losses(site, action, before, made, column=made.name)


def _check_text(site: Site, call: Call, table: Any, step: _Step, column: Any) -> None:
    method = step.method
    if method in _ORDERS or method == "sort_by":
        aggregates.judge_order(site, column, method)
        return
    if method in ("+", "sum_horizontal"):
        others = [c for each in step.arguments for c in _evaluate(table, each, is_whole=False)]
        if all(each.meta.root_names() for each in step.arguments):
            aggregates.judge_joined(site, [column, *others], "+ joined and did not add")
        return
    if not (wanted := _literals(step)):
        return
    is_whole, first = len(column) == table.height, wanted[0]
    if method in _COMPARISONS:
        aggregates.judge_comparison(site, column, first)
    elif method.startswith("str.replace"):
        if series.are_equal(column, _evaluate(table, step.whole, is_whole=False)[0]):
            spellings.judge_replacement(site, column, str(first))
    elif is_whole:
        part = spellings.whole_word(str(first)) if method in ("==", "!=") else ""
        is_near = not method.startswith("str.") and spellings.judge(site, column, wanted, part)
        if method == "replace" and not is_near and not site.is_repeated:
            news = _literals(step._replace(arguments=step.arguments[1:]))
            spellings.judge_unchanged(site, column, wanted, [str(each) for each in news])
        elif (method == "!=") != (step.later[-1:] == ("not",)):
            _check_nulls_left_out(site, call, step, column)
        elif method not in ("replace", "!=") and not _holds_for_some(table, step.whole):
            if method.startswith("str."):
                spellings.judge_search(site, column, first)
            else:
                spellings.judge_condition(site, column, wanted)


def _holds_for_some(table: Any, condition: Any) -> bool:
    results = (_evaluate(table, condition, is_whole=is_whole) for is_whole in (False, True))
    return any(column.any() for columns in results for column in columns)


def _check_nulls_left_out(site: Site, call: Call, step: _Step, column: Any) -> None:
    """Null is neither equal nor unequal, so a filter for all other values drops it too."""
    is_required = call.name == "filter" and set(step.later) <= {"not", "&"}
    if not is_required or not column.null_count() or not call.result.height or site.says("null"):
        return
    table, conditions = call.args[0], series.flattened(call.args[1:])
    if not all(map(can_be_repeated, conditions)):
        return
    # The other conditions may drop those rows anyway, so count what any other text would add.
    filled = series.polars().col(step.source.meta.root_names()).cast(str).fill_null("\0")
    kept = table.lazy().with_columns(filled).filter(*conditions, **call.kwargs)
    if (lost := kept.select(series.polars().len()).collect().item() - call.result.height) > 0:
        site.warn(
            "groups_dropped",
            f"The filter also left out {lost:,} of {count(len(column), 'row')}, in which "
            f"{named(column.name)} is null. To keep them, allow for is_null in each test of it.",
        )
