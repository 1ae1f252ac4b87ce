import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from kernel_agent import Session
from kernel_agent.errors import ConfigError
from kernel_agent.plugins.scheduler import timing
from kernel_agent.plugins.scheduler.jobs import JobRun
from kernel_agent.plugins.scheduler.store import JobStore
from tests.scripted import run, say


def coming(expression, zone, start, count):
    moment, times = datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone)).timestamp(), []
    for _ in range(count):
        moment = timing.next_by_cron(expression, zone, moment)
        times.append(datetime.fromtimestamp(moment, ZoneInfo(zone)))
    return times


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 9 * * 0", "Sun 03, Sun 10"),
        ("0 9 * * 7", "Sun 03, Sun 10"),
        ("@weekly", "Sun 03, Sun 10"),
        ("0 9 * * 1-5", "Fri 01, Mon 04, Tue 05"),
        ("0 9 * * FRI-sun", "Fri 01, Sat 02, Sun 03, Fri 08"),
        ("0 9 * * */3", "Sat 02, Sun 03, Wed 06"),
        ("0 9 2 * mon", "Sat 02, Mon 04, Mon 11"),
        ("0 9 */2 * mon", "Mon 11, Mon 25"),
        ("0 9 1 jan-jun/2 *", "Fri 01, Mon 01, Sat 01"),
        ("0 9 29 2 *", "Tue 29, Sun 29"),
        ("0 9 * * 6-0", "Sat 02, Sun 03, Sat 09"),
        ("0 9 * * sun-sun", "Sun 03, Sun 10"),
        ("0 9 * * mon#2", "Mon 11, Mon 08"),
        ("0 9 15,last * *", "Fri 15, Sun 31, Mon 15, Sun 28"),
        ("0 9 L * *", "Sun 31, Sun 28"),
        ("0 9 30 2 mon", "Mon 01, Mon 08"),
        ("0 9 1 feb1 *", "Mon 01, Tue 01"),
        ("０ ９ ２ * *", "Sat 02, Tue 02"),
    ],
)
def test_cron_reads_days_as_standard_cron_does(expression, days):
    times = coming(expression, "UTC", "2027-01-01", days.count(",") + 1)
    assert ", ".join(f"{time:%a %d}" for time in times) == days


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-27", "27 02:30 CET, 28 03:30 CEST, 29 02:30 CEST"),
        ("30 2 * * *", "2027-10-30", "30 02:30 CEST, 31 02:30 CEST, 01 02:30 CET"),
        ("0 9 * * *", "2027-03-27", "27 09:00 CET, 28 09:00 CEST"),
        ("30 * * * *", "2027-10-31T02:00", "31 02:30 CEST, 31 02:30 CET, 31 03:30 CET"),
    ],
)
def test_a_change_of_clocks_neither_skips_nor_doubles_a_daily_job(expression, start, expected):
    times = coming(expression, "Europe/Berlin", start, expected.count(",") + 1)
    assert ", ".join(f"{time:%d %H:%M %Z}" for time in times) == expected


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("America/New_York", "2027-03-13T23:00"),
        ("America/New_York", "2027-11-06T23:00"),
        ("Australia/Lord_Howe", "2027-04-03T23:00"),
        ("America/Santiago", "2027-09-04T22:00"),
    ],
)
def test_a_frequent_job_keeps_its_pace_through_a_change_of_clocks(zone, start):
    times = coming("*/15 * * * *", zone, start, 24)
    assert times[0].utcoffset() != times[-1].utcoffset()
    assert times[-1].timestamp() - times[0].timestamp() == timedelta(minutes=15 * 23).seconds


def test_an_interval_counts_from_when_the_job_was_added():
    start = 1_800_000_000.25
    elapsed = [-5, 0, 89, 90, 1000]
    due = [timing.next_by_interval("90s", start, start + seconds) - start for seconds in elapsed]
    assert due == [90, 90, 90, 180, 1080]


def test_a_run_is_claimed_once_even_after_its_record_is_pruned(tmp_path):
    def claim(number):
        return JobStore(tmp_path).claim(
            "job", JobRun(number=number, due=0, started=0, status="running")
        )

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(claim, [1] * 8)) == 1
    assert all(map(claim, range(2, 103)))
    assert not claim(1)
    assert len(JobStore(tmp_path).runs("job", 1000)) == 100


def test_jobs_are_added_listed_paused_and_removed_and_bad_ones_refused(work, model, home):
    with Session("s.ipynb") as session:
        assert "There is no job" in session.command("/schedule").text
        line = "/schedule add --at 2090-07-01T09:00 --timezone Asia/Tokyo It's  {time} --really."
        said = session.command(line).text
        assert "Added `it-s-time`, in build mode. Next: 2090-07-01 09:00:00 JST." in said
        assert f"no job runs until you start one: kernel-agent daemon --cwd {work}" in said
        for options, fault in {
            "Do it.": "Say when",
            "--every 1h": "prompt is empty",
            "--every 1h --at 9:00 x": "exactly one of",
            "--every 6 x": "needs a unit",
            "--every 0s x": "no length of time",
            "--every 5months x": "no length of time",
            "--cron 0 9 * * * x": "needs 5 fields",
            '--cron "0 9 * * * x': "closed quotes",
            '--cron "61 9 * * *" x': "Bad cron expression",
            '--cron "*/90 * * * *" x': "step 90 is too large",
            '--cron "0 9 * * 8" x': "weekdays run from 0",
            '--cron "0 9 30 2 *" x': "never comes",
            "--at 2001-01-01 x": "in the past",
            "--at soon x": "is no time",
            "--at 9:00 --timezone ../../x x": "no time zone",
            "--at 9:00 --name ../x x": "A job's name",
            "--at 9:00 --name it-s-time x": "There is a job",
            "--at 9:00 --missed all x": "'once' or 'skip'",
            "--at 9:00 --mode auto x": "looser than this session",
            "--at 9:00 x --mode plan": "Put --mode before",
            "--at 9:00 --replay none.ipynb": "no notebook",
            "--at 9:00 --action a.b": "no action `a.b`",
            "--at 9:00 --action a.b [1]": "Bad `arguments`",
            "--at 9:00 --action a.b --mode plan": "only be a prompt",
            "--when 9:00 x": "no --when",
        }.items():
            with pytest.raises(ConfigError, match=fault):
                session.command(f"/schedule add {options}")
        assert [c.value for c in session.command("/schedule pause").choices] == ["pause it-s-time"]
        session.command("/schedule pause it-s-time")

    (file,) = (home / "state").rglob("jobs/*")
    assert json.loads(file.read_text())["prompt"] == "It's  {time} --really."
    file.with_name("newer.json").write_text('{"format": 2}')
    with Session("another.ipynb", mode="plan") as session:
        listed = session.command("/schedule").text
        assert "Next: paused" in listed
        assert "newer.json is damaged, or from a newer kernel-agent" in listed
        with pytest.raises(ConfigError, match="looser than this session"):
            session.command("/schedule resume it-s-time")
        session.command("/schedule remove newer")
        session.command("/build")
        assert "Next: 2090" in session.command("/schedule resume it-s-time").text
        session.command("/schedule remove it-s-time")
        with pytest.raises(ConfigError, match="no job `it-s-time`"):
            session.command("/schedule history it-s-time")


def test_scheduling_from_a_cell_needs_approval(work, model):
    add = "rt.scheduler.add('Report.', every=3600, name='report'{})"
    model.script(
        run(add.format("")),
        run(add.format(", mode='auto'")),
        run(add.format("")),
        run("rt.scheduler.list()"),
        say("Done."),
    )
    answers = [None, "allow", "allow"]
    with Session("s.ipynb", on_question=lambda question: answers.pop(0)) as session:
        session.ask("Schedule it.")
    unasked, looser, added, listed = (request.last for request in model.requests[1:])
    assert "nobody is there" in unasked
    assert "looser than this session" in looser
    assert "No daemon is running" in added
    assert "'when': 'every 3600s', 'what': 'Report.', 'mode': 'build'" in listed
