"""`rt.sql`, `rt.tables` and `rt.describe` on real databases."""

import asyncio
import re
import threading
from pathlib import Path

import pandas as pd
import psutil
import pytest

from kernel_agent import AsyncSession, Session
from kernel_agent.config.load import load
from kernel_agent.databases.calls import Caller, DatabaseCalls
from kernel_agent.databases.connection import Database
from kernel_agent.databases.stopping import Stopper
from kernel_agent.events import Notice
from tests.gateways import TOKEN, Gateway
from tests.scripted import run, say
from tests.support import cli, wait_for

pytestmark = pytest.mark.xdist_group("databases")
ALL = ("pg", "duck", "lite")
SLOW = {
    "pg": "select pg_sleep(600)",
    "duck": "select count(*) from range(1000000000000) t(n) where hash(n) = 1",
    "lite": "with recursive t(n) as (select 1 union all select n + 1 from t) select max(n) from t",
}
SLEEPING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"


def shown(session, code, **options):
    result = session.run(code, **options)
    assert result.status == "ok", result.text
    return result.text


def error(session, code, **options):
    result = session.run(code, **options)
    assert result.status == "error", result.text
    return "{ename}: {evalue}".format(**result.outputs[-1])


def test_queries_give_frames_and_bind_their_parameters(shop, session):
    query = "select region, sum(amount) as total from orders o join customers c on c.id = customer"
    for db in ALL:
        where = "where region = :r and o.id in :ids and ':x' like '%x' group by region"
        code = f"rt.sql('''{query} {where}''', db={db!r}, params=dict(r=name, ids=[1, 3, 4]))"
        said = shown(session, f"name = \"O'Hara\"\nprint({code}.astype({{'total': float}}).values)")
        assert said.startswith('[["O\'Hara" 45.0]]'), db
        assert shown(session, f"name = \"x' or '1'='1\"\nlen({code})").startswith("0")
        code = f"rt.sql('select amount from orders where id > ?', {db!r}, [2]).amount.tolist()"
        assert shown(session, code) == "[45.0, nan]"
        said = error(session, f"rt.sql('select * from order_', db={db!r})")
        assert said.startswith(f"ValueError: The database {db} says:") and "rt.tables(" in said
    said = error(session, """rt.sql("select ':r'", db='pg', params={'r': 1})""")
    assert "no placeholder for the parameter r" in said
    assert "The databases are: pg, duck, lite." in error(session, "rt.sql('select 1', db='x')")


def test_values_arrive_as_pandas_itself_would_read_them(shop, session):
    query = (
        "select 1.5 as n, date '2026-01-31' as d, timestamptz '2026-01-31 10:00Z' as t, "
        "interval '1 day' as i, array[1, 2] as a, jsonb '{\"k\":1}' as j, bytea 'x' as b, "
        "null::int as missing, true as yes"
    )
    shown(session, f"rt.sql({query!r}, db='pg').to_pickle('frame')")
    ours = pd.read_pickle("frame")
    expected = pd.read_sql(query, shop.url.replace("postgresql", "postgresql+psycopg"))
    pd.testing.assert_frame_equal(ours.assign(t=ours.t.dt.tz_convert("UTC")), expected)
    code = "rt.sql('select int4range(1, 3), :d + 1', 'pg', {'d': datetime.date(2026, 1, 31)})"
    said = shown(session, f"import datetime\nprint({code}.values.tolist())")
    assert said == "[['[1, 3)', datetime.date(2026, 2, 1)]]"
    code = "rt.sql(\"select timestamptz '2026-07-01 10:00:00Z'\", 'duck').iloc[0, 0].timestamp()"
    assert shown(session, code) == "1782900000.0"
    said = shown(session, "ids = rt.sql('select 9007199254740995::numeric as id', db='pg')")
    assert "'id' became floats" in said


def test_nothing_is_written_unless_the_config_allows_it(shop, session, tmp_path):
    shop.run(
        "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders; SELECT 1';"
        "CREATE SEQUENCE counter"
    )
    for db in ALL:
        for statement in ("delete from orders", "select 1; commit; delete from orders"):
            said = error(session, f"rt.sql({statement!r}, db={db!r})")
            assert said.startswith("PermissionError") and (
                "read-only" in said or "one statement" in said
            )
        assert shown(session, f"len(rt.sql('select * from orders', db={db!r}))") == "4"
    for hidden in ("select wipe()", "select nextval('counter')"):
        said = error(session, f"rt.sql({hidden!r}, db='pg')")
        assert said.startswith("PermissionError: The query ran read-only, and pg refused it")
    assert shop.run("SELECT count(*) FROM orders") == [(4,)]
    (tmp_path / "private.txt").write_text("private")
    said = error(session, f"""rt.sql("from read_text('{tmp_path}/private.txt')", db='duck')""")
    assert re.search("disabled (by|through) configuration", said)


@pytest.mark.parametrize("db", ALL)
def test_each_database_refuses_a_write_that_reaches_it(shop, work, db):
    database = Database(db, load(work).settings.databases[db], work)
    with pytest.raises(PermissionError, match="refused it"), database.connect(Stopper()) as link:
        link.exec_driver_sql("DELETE FROM orders")


def test_a_writable_database_follows_the_mode_and_undo_names_the_write(shop, model, tmp_path):
    shop.configure(each="read_only = false")
    insert = "rt.sql('insert into customers values (:id, null)', db=db, params={'id': 3})"
    hidden = "rt.sql(' '.join(['dele' + 'te', 'from', 'orders']), db='pg')"
    model.script(run(f"for db in {ALL}:\n    print({insert}.columns[0])", hidden), say("Done."))
    with Session("session.ipynb") as session:
        session.ask("Add one.")
        assert (
            "takes the person's approval to run the SQL `delete from orders`"
            in model.requests[1].text
        )
        assert "a write to the database pg" in session.undo().summary
        for db in ALL:
            assert shown(session, f"len(rt.sql('select * from customers', db={db!r}))") == "3"
        assert "not authorized" in error(
            session, f"""rt.sql("attach '{tmp_path}/x' as x", 'lite')"""
        )
        update = "with n as (select 3 i) update customers set id = 3 where id in (select i from n)"
        assert shown(session, f"int(rt.sql({update!r}, 'lite').rows_changed[0])") == "1"
        shop.run("CREATE SEQUENCE counter")
        assert (
            shown(session, """int(rt.sql("select nextval('counter')", 'pg').iloc[0, 0])""") == "1"
        )
        session.command("/plan")
        model.script(
            run("rt.sql(''.join(['ins', 'ert into customers values (4)']), 'pg')"), say("No.")
        )
        session.ask("Add another.")
        assert "plan mode changes nothing" in model.requests[-1].last
    assert shop.run("SELECT count(*) FROM orders UNION ALL SELECT max(id) FROM customers") == [
        (4,),
        (3,),
    ]


def test_the_cap_on_rows_is_stated_only_when_it_is_hit(shop, model):
    shop.configure("[data]\nmax_rows = 4")
    with Session("session.ipynb") as session:
        session.subscribe((events := []).append)
        shown(session, "orders = rt.sql('select * from orders', db='pg')")
        for db in (*ALL, None):
            assert shown(session, f"len(rt.sql('select * from orders', db={db!r}))") == "4"
            said = shown(session, f"len(rt.sql('select a.id from orders a, orders b', db={db!r}))")
            assert "cut at its first 4 rows, so totals over it will be wrong" in said
        endless = "select generate_series(1, 1000000000000)"
        assert "cut at its first 4 rows" in shown(session, f"rt.sql({endless!r}, db='pg')")
    assert sum("cut at its first" in e.text for e in events if isinstance(e, Notice)) == 5


def queries_running():
    return [thread for thread in threading.enumerate() if thread.name == "query"]


def test_stop_and_the_time_limit_cancel_the_query(shop, model):
    async def stop_a_turn():
        async with AsyncSession("session.ipynb") as session:
            model.script(run(f"kept = 1\nrt.sql({SLOW['pg']!r}, db='pg')"))
            turn = asyncio.create_task(session.ask("Wait."))
            await asyncio.to_thread(wait_for, lambda: shop.run(SLEEPING))
            session.interrupt()
            assert (await turn).exit_reason == "interrupted"
            await asyncio.to_thread(wait_for, lambda: not shop.run(SLEEPING))
            assert (await session.run("print(kept, len(rt.sql('select 1', 'pg')))")).text == "1 1"

    asyncio.run(stop_a_turn())
    settings, notices = load(Path.cwd()).settings, []
    calls = DatabaseCalls(lambda: settings, Path.cwd(), notices.append)
    for db, query in SLOW.items():
        with pytest.raises(TimeoutError, match=r"took over 0\.5 s, so the query was cancelled"):
            asyncio.run(calls.database_query(Caller(0.5, None), query, db, {}))
        wait_for(lambda: not queries_running())  # Left alone, each would run for many minutes.


def test_a_dropped_connection_is_explained_and_the_next_query_works(shop, session):
    def drop():
        shop.run(f"SELECT pg_terminate_backend({wait_for(lambda: shop.run(SLEEPING))[0][0]})")

    (dropper := threading.Thread(target=drop)).start()
    said = error(session, f"rt.sql({SLOW['pg']!r}, db='pg')")
    dropper.join()
    assert said.startswith("ConnectionError: The connection to the database pg was lost during")
    assert shown(session, "len(rt.sql('select * from orders', db='pg'))") == "4"


def test_a_database_that_cannot_be_reached_says_why_and_stops_no_session(shop, model):
    wrong = shop.url.replace(shop.password, "wrong1")
    shop.configure(pg=wrong, lite="sqlite:///none.db", duck=shop.url.replace("-42", "@42"))
    model.script(run("rt.sql('select 1', db='pg')"), say("I can't."))
    done = cli("ask", "Count.")
    assert done.returncode == 0
    for text in (done.stderr, model.requests[0].text):
        assert 'password authentication failed for user "agent"' in text
        assert "correct the user name or password in [databases.pg]" in text
        assert "There is no file" in text and "write @ as %40" in text
        assert "wrong1" not in text and "42@" not in text
    assert "Cannot connect to the database pg" in model.requests[1].last
    assert not Path("none.db").exists()


@pytest.mark.parametrize("place", ["user", "project", "variable"])
def test_the_password_reaches_no_model_notebook_or_kernel(
    shop, model, configure, monkeypatch, home, place
):
    table = f'[databases.pg]\nurl = "{shop.url}"'
    config = configure({"user": table, "project": "", "variable": "[databases.pg]"}[place])
    if place == "project":
        (config := Path("kernel-agent.toml").absolute()).write_text(table)
        assert cli("trust").returncode == 0
    monkeypatch.setenv("DATABASE_URL_PG", shop.url)
    monkeypatch.setenv("PGPASSWORD", shop.password)
    # Reversed, so that masking could not hide a leak.
    read = f"os.popen('cat ' + {str(config)[::-1]!r}[::-1]).read()"
    look = f"import os; print((str(os.environ) + {read})[::-1])"
    model.script(run("print(len(rt.sql('select * from orders', db='pg')))", look), say("Four."))
    with Session("session.ipynb") as session:
        session.ask("Count.")
        for process in psutil.Process().children(recursive=True):
            if any(word.endswith("launcher.py") for word in process.cmdline()):
                assert shop.password not in f"{process.environ()}{process.cmdline()}"
    assert "orders(id integer" in model.requests[0].text
    logs = "".join(path.read_text() for path in home.rglob("*.log"))
    everything = model.requests[-1].text + Path("session.ipynb").read_text() + logs
    assert shop.password not in everything + cli("config").stdout
    assert shop.password[::-1] not in everything


def test_the_model_gets_the_tables_and_can_search_many(shop, model):
    shop.run(
        'CREATE SCHEMA mart; CREATE TABLE mart."Fact" (net int, day date);'
        "COMMENT ON COLUMN mart.\"Fact\".net IS 'Revenue after refunds';"
        + "".join(f"CREATE VIEW mart.report_{n} AS SELECT 1 AS n;" for n in range(300))
    )
    model.script(say("Hello."))
    with Session("session.ipynb") as session:
        session.ask("Hello.")
        first = model.requests[0].text
        assert (
            "'pg' (postgresql, read-only) has 303 tables (2 in the default schema, 301 in mart)"
            in first
        )
        assert (
            "orders(id integer, customer integer, amount decimal(8, 2)); its key is id; "
            "customer refers to customers.id" in first
        )
        assert "orders(id INTEGER, customer INTEGER, amount DECIMAL(8,2))" in first
        assert "mart.report_99" not in first
        assert shown(session, "rt.tables('revenues', db='pg')").splitlines() == [
            "In 'pg', 1 of 303 tables match.",
            "mart.\"Fact\"(net integer 'Revenue after refunds', day date)",
        ]
        assert shown(session, "rt.tables('amount')").count("\norders(") == 3
        for db in ALL:
            said = shown(session, f"rt.describe('ORDERS', db={db!r})")
            assert "(4 rows" in said and "1 missing (25%); 3 distinct; from 10.5" in said
            assert said.endswith("Likely keys, unique and never missing: 'id'")
        assert "'net': integer 'Revenue after refunds'" in shown(session, "rt.describe('fact')")
        assert "Did you mean orders" in error(session, "rt.describe('pg.order')")


def test_a_gateway_kernel_describes_its_own_folder_and_queries_through_us(shop, model, tmp_path):
    (tmp_path / "far").mkdir()
    gateway = Gateway("kernelgateway", tmp_path / "far").start()
    try:
        (gateway.disk / "far.csv").write_text("town,n\nOslo,1\n")
        Path("near.csv").write_text("town,n\nOslo,1\n")
        query = "select n, repeat(md5(n::text), 8) from generate_series(1, 50000) n"
        model.script(run(f"print(rt.sql({query!r}, db='pg').n.sum())"), say("Done."))
        with Session("session.ipynb", gateway=gateway.url, gateway_token=TOKEN) as session:
            session.ask("Add up.")
    finally:
        gateway.stop()
    assert "far.csv (1 row" in model.requests[0].text and "near.csv" not in model.requests[0].text
    assert model.requests[1].last.startswith("1250025000")  # Over 10 MB, so it came in pieces.
