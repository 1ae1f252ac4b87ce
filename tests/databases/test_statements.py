"""Which SQL counts as reading, and how parameters are bound."""

import datetime

import numpy as np
import pandas as pd
import pytest

from kernel_agent.databases.statements import Statement
from kernel_agent.runtime.data.plain_sql import bind_parameters
from kernel_agent.runtime.policy import sql

READS = [
    "select 1;",
    "/* delete */ -- drop\n(select 'insert; update') union (select 'b')",
    "with t as (select 1) select * from t",
    "explain analyze select 1",
    "show tables",
]
WRITES = [
    "delete from t",
    "select 1; drop table t",
    "commit",
    "with gone as (delete from t returning *) select * from gone",
    "with n as (select 1) insert into t select * from n",
    "select * into other from t",
    "select * from t for update",
    "explain analyze update t set a = 1",
    "copy t to 'file'",
    "call clean_up()",
    "set transaction read write",
    "pragma query_only = off",
    "pragma query_only(0)",
]


@pytest.mark.parametrize("backend", ["postgresql", "snowflake", "unheard"])
def test_only_what_is_known_to_read_counts_as_reading(backend):
    reads = [q for q in READS + WRITES if Statement(q, backend).only_reads(if_unparsed=False)]
    assert reads == READS


LOSE_DATA = [
    "with x as (select 1 where a) delete from t",
    "with x as (delete from t returning *) select count(*) from x where a",
    "with x as (delete from t where a returning *) delete from u",
    "with x as (update t set a = 1 where b returning *), y as (delete from u) select 1",
    "explain analyze delete from t",
    "delete from t where 1=1",
    "do $$ begin delete from t; end $$",
    "update t set a = (select b from u where c)",
    "alter table t drop column v",
    "create or replace table t as select 1 where a",
]
KEEP_DATA = [
    "with x as (select 1) delete from t where a in (select * from x)",
    "delete from t where 1=1 and (a or b)",
    "delete from t where (a)",
    "explain delete from t",
    "alter table t drop constraint c",
    "with x as (select 1) insert into t select * from x on conflict do update set a = 1",
    "with care, delete from the list",
]


def test_statements_that_lose_data_are_told_from_other_changes():
    def loses(text):
        return any(act.verb == "destroy" for act in sql.acts(text, is_configured=True))

    assert list(filter(loses, LOSE_DATA + KEEP_DATA)) == LOSE_DATA


def test_a_query_that_cannot_be_parsed_is_left_only_to_a_database_that_refuses_writes():
    statement = Statement("select from where ) (", "snowflake")
    assert statement.only_reads(if_unparsed=True) and not statement.only_reads(if_unparsed=False)


@pytest.mark.parametrize(
    ("query", "params", "expected", "bound"),
    [
        ("a = :a and b = :a::int", {"a": "';"}, r"a = :a and b = :a\:\:int", {"a": "';"}),
        ("':a' || :a -- :a", {"a": 1}, r"'\:a' || :a -- \:a", {"a": 1}),
        (r"E'\' :a', $t$ :a $t$, :a", {"a": 1}, r"E'\' \:a', $t$ \:a $t$, :a", {"a": 1}),
        (
            ":t",
            {"t": np.datetime64("2026-01-02", "ns")},
            ":t",
            {"t": datetime.datetime(2026, 1, 2)},
        ),
        ("a[:2], ?, [:b]", [1, 2], r"a[\:2], :p1, [\:b]", {"p1": 1}),
        ("? + %s, '?', $1", [np.int64(1), 2], ":p1 + :p2, '?', :p1", {"p1": 1, "p2": 2}),
        ("j ? 'k' and %(a)s", {"a": None}, "j ? 'k' and :a", {"a": None}),
        ("x in :a", {"a": pd.Series([1, 2])}, "x in (:a_0, :a_1)", {"a_0": 1, "a_1": 2}),
        ("x IN (:a)", {"a": ["u"]}, "x IN (:a_0)", {"a_0": "u"}),
        ("x = any(:a)", {"a": np.array([1])}, "x = any(:a)", {"a": [1]}),
        (":t", {"t": pd.Timestamp("2026-01-02")}, ":t", {"t": datetime.datetime(2026, 1, 2)}),
    ],
)
def test_placeholders(query, params, expected, bound):
    found = bind_parameters(query, params, ":")
    assert found == (expected, bound)
    assert list(map(type, found[1].values())) == list(map(type, bound.values()))
