"""A chart's summary has the values that are drawn. Vega itself is the judge for Altair."""

import json
import random
import re

import altair as alt
import pandas as pd
import plotly.express as px
import pytest
import vl_convert

from kernel_agent.context import charts

_random = random.Random(0)
SALES = pd.DataFrame(
    {
        "region": [_random.choice(["North", "South", "East"]) for _ in range(75)],
        "kind": [_random.choice("ab") for _ in range(75)],
        "amount": [_random.randrange(5, 996) for _ in range(75)],
        "day": pd.date_range("2024-01-01", periods=75, freq="3D"),
    }
)
TOTALS = SALES.groupby("region").amount.sum()


def of_plotly(figure):
    return charts.summarise({"application/vnd.plotly.v1+json": json.loads(figure.to_json())})


def of_altair(chart):
    return charts.summarise({"application/vnd.vegalite.v6+json": chart.to_dict()})


def test_a_short_line_has_every_point_and_a_long_one_its_peaks():
    text = of_plotly(px.line(x=range(2016, 2025), y=[5, 3, 8, 1, 9, 2, 7, 4, 6]))
    assert "x, y: (2016, 5) (2017, 3) (2018, 8) (2019, 1) (2020, 9) (2021, 2) (2022, 7)" in text
    text = of_plotly(px.line(SALES, x="day", y="amount"))
    peak = SALES.loc[SALES.amount.idxmax()]
    assert "75 points" in text and f"highest ({peak.day:%Y-%m-%d}, {peak.amount})" in text


def test_plotly_totals_are_those_of_the_bars_and_slices():
    for figure in (
        px.bar(SALES, x="region", y="amount"),
        px.bar(SALES, y="region", x="amount"),
        px.histogram(SALES, x="region", y="amount"),
        px.pie(SALES, names="region", values="amount"),
    ):
        text = of_plotly(figure)
        assert all(f"({region}, {total})" in text for region, total in TOTALS.items()), text
    count = (SALES.region == "East").sum()
    assert f"(East, {count})" in of_plotly(px.histogram(SALES, x="region"))
    assert "raw data" in of_plotly(px.histogram(SALES, x="amount"))


@pytest.mark.parametrize(
    "encoding",
    [
        {"x": "region", "y": "sum(amount)", "tooltip": "region"},
        {"x": "region", "y": "median(amount)", "color": "kind"},
        {"x": "region", "y": "count()", "tooltip": "kind"},
        {"x": "yearmonth(day)", "y": "max(amount)"},
        {"x": alt.X("amount", bin=True), "y": "count()"},
        {"x": alt.X("amount", bin=alt.Bin(maxbins=25)), "y": "count()"},
    ],
)
def test_altair_values_are_those_that_vega_draws(encoding):
    chart = alt.Chart(SALES).mark_bar().encode(**encoding)
    svg = vl_convert.vegalite_to_svg(chart.to_dict(), allowed_base_urls=[])
    bars = re.findall(
        r'aria-label="([^"]*)" role="graphics-symbol" aria-roledescription="bar"', svg
    )
    drawn = [float(re.search(r" of \w+: ([\d.]+)", label)[1]) for label in bars]
    points = re.findall(r"\(([^()]*, [^()]*)\)", of_altair(chart).partition(": ")[2])
    assert drawn and sorted(drawn) == sorted(float(p.rpartition(", ")[2]) for p in points)


def test_values_that_are_drawn_as_shares_are_said_to_be():
    stacked = {"data_frame": SALES, "x": "region", "y": "amount", "color": "kind"}
    assert "as shares" in of_plotly(px.histogram(**stacked, barnorm="percent"))
    assert "as shares" in of_plotly(px.area(**stacked, groupnorm="fraction"))
    assert "as shares" not in of_plotly(px.histogram(**stacked))


def test_values_that_are_not_worked_out_are_not_replaced_by_raw_ones():
    chart = alt.Chart(SALES).mark_bar().encode(x="region", y="sum(amount)")
    text = of_altair(chart.transform_filter("datum.kind == 'a'"))
    assert "Print them to see them" in text and str(TOTALS["North"]) not in text
    assert f"(North, {TOTALS['North']})" in of_altair(alt.layer(chart, chart.mark_point()))
