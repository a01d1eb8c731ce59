import json
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from croniter import croniter
from cronsim import CronSim, CronSimError
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from apexq import Cron, CronError
from apexq.schedules.cron.grammar import parse
from apexq.schedules.cron.instants import fires_between, next_fire

DATA = Path(__file__).parents[1] / "data"
MINUTE = timedelta(minutes=1)


def vectors(name):
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_text().splitlines()]


def fires(cron, after, count):
    found = []
    while len(found) < count and (after := cron.next_after(after)):
        found.append(after)
    return found


@pytest.mark.parametrize("name", ["salesforce", "clock_changes", "spring"])
def test_every_vector_holds(name):
    for case in vectors(name):
        cron = Cron(case["cron"], case["zone"], case.get("dialect", "salesforce"))
        expected = [datetime.fromisoformat(text) for text in case["next"]]
        assert fires(cron, datetime.fromisoformat(case["after"]), len(expected) or 1) == expected, (
            case
        )
        assert cron.describe()


@pytest.mark.parametrize("case", vectors("refused"), ids=lambda case: case["cron"])
def test_malformed_expressions_are_refused(case):
    with pytest.raises(CronError):
        Cron(case["cron"])


def scan(minutes, hours, weekdays, zone, after):
    """The clock-change rule, applied to one real minute after another."""

    def matches(wall):
        return wall.minute in minutes and wall.hour in hours and wall.isoweekday() in weekdays

    moment = after.replace(second=0)
    while True:
        before, moment = moment.astimezone(zone).replace(tzinfo=None), moment + MINUTE
        local = moment.astimezone(zone)
        wall = local.replace(tzinfo=None)
        if len(hours) == 24:
            due = matches(wall)
        else:
            comes_again = local.replace(fold=1).astimezone(UTC) > moment
            skipped = [before + n * MINUTE for n in range(1, (wall - before) // MINUTE)]
            due = (matches(wall) and not comes_again) or any(map(matches, skipped))
        if due:
            return moment


CLOCK_CHANGES = st.sampled_from(
    [
        ("America/New_York", datetime(2027, 3, 14, 7, tzinfo=UTC)),
        ("America/New_York", datetime(2027, 11, 7, 6, tzinfo=UTC)),
        ("Australia/Lord_Howe", datetime(2027, 4, 3, 15, tzinfo=UTC)),
        ("Australia/Lord_Howe", datetime(2027, 10, 2, 15, 30, tzinfo=UTC)),
        ("America/Santiago", datetime(2027, 9, 5, 4, tzinfo=UTC)),
        ("Antarctica/Troll", datetime(2027, 10, 31, 1, tzinfo=UTC)),
        ("Pacific/Apia", datetime(2011, 12, 30, 10, tzinfo=UTC)),
    ]
)
MINUTES = st.sets(st.integers(0, 59), min_size=1, max_size=4)
HOURS = st.just(set(range(24))) | st.sets(st.sampled_from([0, 1, 2, 3, 12, 23]), min_size=1)


def listed(values):
    return ",".join(map(str, values))


@settings(max_examples=300)
@given(
    CLOCK_CHANGES,
    st.integers(-4 * 3600, 4 * 3600),
    MINUTES,
    HOURS,
    st.just(set(range(1, 8))) | st.sets(st.integers(1, 7), min_size=3),
)
def test_next_after_agrees_with_a_scan_of_every_minute(change, shift, minutes, hours, weekdays):
    zone, moment = change
    after = moment + timedelta(seconds=shift)
    days = listed(day % 7 + 1 for day in weekdays)
    cron = Cron(f"0 {listed(minutes)} {listed(hours)} ? * {days}", zone)
    assert cron.next_after(after) == scan(minutes, hours, weekdays, ZoneInfo(zone), after)


@settings(max_examples=50)
@given(CLOCK_CHANGES, MINUTES, HOURS, st.integers(0, 20 * 3600))
def test_counting_fires_agrees_with_stepping_through_them(change, minutes, hours, seconds):
    zone, start = ZoneInfo(change[0]), int(change[1].timestamp() - 10 * 3600) * 1000
    pattern = parse(f"5,40 {listed(minutes)} {listed(hours)} * * ?", "salesforce")
    until, stepped, fire = start + seconds * 1000, [], start
    while (fire := next_fire(pattern, zone, fire)) <= until:
        stepped.append(fire)
    assert fires_between(pattern, zone, start, until, keep=5) == (len(stepped), stepped[-5:])


@given(MINUTES, MINUTES, HOURS, st.integers(1_800_000_000, 1_900_000_000))
def test_times_of_day_agree_with_croniter(seconds, minutes, hours, timestamp):
    after = datetime.fromtimestamp(timestamp, UTC)
    ours = Cron(f"{listed(seconds)} {listed(minutes)} {listed(hours)} * * ?")
    theirs = croniter(f"{listed(minutes)} {listed(hours)} * * * {listed(seconds)}", after)
    assert ours.next_after(after) == theirs.get_next(datetime)


def test_an_hourly_cron_follows_real_time_through_a_repeated_hour():
    cron = Cron("0 30 * * * ?", "Europe/Helsinki")
    start = datetime.fromisoformat("2017-10-29T02:45+03:00")
    assert fires(cron, start, 3) == [datetime(2017, 10, 29, h, 30, tzinfo=UTC) for h in (0, 1, 2)]
    for fold in (0, 1):
        after = datetime(2017, 10, 29, 3, 45, fold=fold, tzinfo=ZoneInfo("Europe/Helsinki"))
        assert cron.next_after(after) > after


def test_the_last_day_is_found_from_the_hour_before_it():
    after = datetime(2021, 1, 30, 23, tzinfo=UTC)
    assert Cron("0 0 * L * ?").next_after(after) == datetime(2021, 1, 31, tzinfo=UTC)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("30 8 * * 1-5", "Did you mean '0 30 8 ? * MON-FRI'?"),
        ("0 0 2 * * *", "Did you mean '0 0 2 * * ?'?"),
        ("0 0 24 * * ?", "the hour field has '24'; expected 0 to 23"),
        ("0 0 2 ? * 0", "the day-of-week field has '0'; expected 1 (Sunday) to 7"),
        ("0 0/90 * * * ?", "for a longer interval use FixedRate"),
        ("0 0 9 1 1 ? 2030-2028", "2028-2030"),
        ("@dayly", "Did you mean '@daily'?"),
        ("0 0 \u0662 * * ?", "the hour field"),
    ],
)
def test_a_refusal_names_the_field_or_the_fix(expression, message):
    with pytest.raises(CronError) as refusal:
        Cron(expression)
    assert message in str(refusal.value)


@pytest.mark.parametrize("dialect", ["salesforce", "spring", "unix"])
@pytest.mark.parametrize("timing", ["30 2 * * *", "*/5 * * * mon-fri", "@daily"])
@pytest.mark.parametrize(
    "command", ["/usr/bin/backup.sh", "monitor", "root run-parts /etc", "cd /srv && ./go > log"]
)
def test_a_crontab_line_is_told_to_leave_out_its_command(dialect, timing, command):
    with pytest.raises(CronError) as refusal:
        Cron(f"{timing}\t{command}", dialect=dialect)
    message = str(refusal.value)
    assert f"a command, {command!r}" in message
    assert f"Write {timing!r}" in message
    assert Cron(timing, dialect="unix" if "dialect unix" in message else dialect)


@pytest.mark.parametrize(
    "expression", ["0 0 2 * * MONDY", "0 0 2 * * TUES-THURS", "0 0 2 ? * X", "0 0 2 * * * 2030"]
)
def test_a_mistyped_day_is_not_taken_for_a_command(expression):
    with pytest.raises(CronError, match="day-of-week"):
        Cron(expression)


@pytest.mark.parametrize(
    ("zone", "advice"),
    [
        ("America/NewYork", "Did you mean 'America/New_York'?"),
        ("New York", "Did you mean 'America/New_York'?"),
        ("US/new york ", "Did you mean 'America/New_York'?"),
        ("Tokio", "Did you mean 'Asia/Tokyo'?"),
        ("Eastern", "'US/Eastern'?"),
        *((zone, "the largest city") for zone in ("PST", "AEST", "gmt+2", "San Francisco", "")),
    ],
)
def test_a_mistyped_zone_gets_the_nearest_one_and_never_a_wrong_one(zone, advice):
    with pytest.raises(CronError) as refusal:
        Cron("@daily", zone)
    assert advice in str(refusal.value)


def test_a_naive_datetime_is_refused():
    with pytest.raises(CronError, match="with a time zone"):
        Cron("@daily").next_after(datetime.fromisoformat("2027-01-01"))


def test_pasted_quotes_and_spaces_are_dropped():
    assert Cron(" \u201c0  0 2\u00a0* * ? \u201d\n") == Cron("0 0 2 * * ?")


@pytest.mark.parametrize(
    ("expression", "dialect", "words"),
    [
        ("0 0 2 * * ?", "salesforce", "At 02:00, every day"),
        ("0 0/15 * * * ?", "salesforce", "Every 15 minutes"),
        ("0 0 9 ? * 2", "salesforce", "At 09:00, on Monday"),
        ("0 0 9 ? * 2", "spring", "At 09:00, on Tuesday"),
        ("0 0 8 ? * 2-6", "salesforce", "At 08:00, on Monday to Friday"),
        ("0 0 9 ? * 7#2", "salesforce", "At 09:00, on the second Saturday of the month"),
        ("0 0 9 LW 6 ?", "salesforce", "At 09:00, on the last weekday of the month, in June"),
        ("0 0 9 13 * FRI", "spring", "At 09:00, on day 13 of the month, if it falls on Friday"),
    ],
)
def test_describe_says_it_in_english(expression, dialect, words):
    assert Cron(expression, dialect=dialect).describe() == words


@pytest.mark.parametrize(
    "expression",
    [
        "30 8 * * 1-5",
        "*/7 3-5 1,15 * 5",
        "0 0 L feb *",
        "5 4 * * sun",
        "0 12 * * mon#2",
        "0 0 * * L5",
        "0 22-2/2 25-L * *",
        "0 0 ? nov-feb fri-mon",
        "0 0 * * 7-4/2",
    ],
)
def test_unix_cron_takes_croniters_syntax(expression):
    cron, moment = Cron(expression, dialect="unix"), datetime(2027, 1, 1, tzinfo=UTC)
    reference = croniter(expression, moment)
    for _ in range(100):
        moment = cron.next_after(moment)
        assert moment == reference.get_next(datetime)


def unix_field(low, high):
    value, step = st.integers(low, high), st.sampled_from(["", "", "/1", "/2", "/3", "/7", "/100"])
    span = st.tuples(value, value).map(lambda ends: f"{min(ends)}-{max(ends)}")
    # For a step after a range of one value, cronsim differs from Vixie cron.
    wide = span.filter(lambda text: len(set(text.split("-"))) == 2)
    term = value.map(str) | span | st.tuples(st.just("*") | wide, step).map("".join)
    return st.just("*") | st.lists(term, min_size=1, max_size=3).map(",".join)


UNIX_FIELDS = [unix_field(*ends) for ends in [(0, 59), (0, 23), (1, 31), (1, 12), (0, 7)]]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.tuples(*UNIX_FIELDS).map(" ".join), st.integers(0, 4 * 365))
@example("0 5-5 * * *", 0)
@example("0 0 * * 1-1", 0)
@example("0 0 */2 * 1", 0)
@example("0 0 1-31 * 1", 0)
def test_unix_cron_fires_when_vixie_cron_does(expression, days):
    moment = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(days)
    try:
        reference = CronSim(expression, moment)
    except CronSimError:  # such as for 30 February
        assume(False)
    cron = Cron(expression, dialect="unix")
    for expected in islice(reference, 30):
        moment = cron.next_after(moment)
        assert moment == expected
    assert cron.describe()


def test_unix_cron_has_the_same_rule_for_clock_changes():
    cron = Cron("30 2 * * *", "Europe/Paris", "unix")
    assert f"{cron.next_after(datetime(2027, 3, 28, tzinfo=UTC)):%d %H:%M}" == "28 03:00"


@pytest.mark.parametrize("expression", ["0 0 2 * * ?", "R * * * *", "0 0 15W * *", "61 * * * *"])
def test_what_is_not_unix_cron_is_refused(expression):
    with pytest.raises(CronError, match="Invalid Unix cron"):
        Cron(expression, dialect="unix")


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        (Cron("0 0 7 1/1 * ? *"), "At 07:00, every day"),
        (Cron("0 0/45 * * * ?"), "At 0 and 45 minutes past the hour"),
        (Cron("0 */60 * * * *", dialect="spring"), "Every hour"),
        (Cron("0 0 0/24 * * ?"), "At 00:00, every day"),
        (Cron("0 9 1 * mon", dialect="unix"), "At 09:00, on day 1 of the month, and on Monday"),
    ],
)
def test_steps_and_day_fields_are_described_as_they_fire(cron, words):
    assert cron.describe() == words


@pytest.mark.parametrize(
    ("zone", "utc"), [("GMT+2", "07:00"), ("UTC-05:30", "14:30"), ("+0100", "08:00")]
)
def test_an_offset_is_read_as_java_reads_it(zone, utc):
    fire = Cron("0 0 9 * * ?", zone).next_after(datetime(2027, 1, 1, tzinfo=UTC))
    assert f"{fire.astimezone(UTC):%H:%M}" == utc
