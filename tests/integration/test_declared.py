from datetime import timedelta
from uuid import UUID, uuid4

import pytest
from pydantic import Field

from apexq import App, DuplicateName, InvalidJob, InvalidSettings, InvalidState, Queueable
from apexq.settings.sources import Config
from apexq_beat.beat import Beat
from apexq_beat.declarations import Declarations
from apexq_testkit import Harness
from tests.conftest import MONDAY


@pytest.fixture
def toml(tmp_path):
    path = tmp_path / "apexq.toml"
    path.touch()
    return path


@pytest.fixture
def make_app(toml, ran):
    def make(text=None):
        if text is not None:
            toml.write_text(text)
        app = App("crm", config=toml)

        @app.job
        class Cleanup(Queueable):
            days: int = 90

            def execute(self, ctx):
                ran.append((self.days, app.now() - MONDAY))

        @app.scheduled(fixed_rate="6h", initial_delay="1h", name="Send mail")
        def send_mail():
            ran.append(("mail", app.now() - MONDAY))

        return app

    return make


def hours(*numbers):
    return [timedelta(hours=number) for number in numbers]


def times_of(what, ran):
    return [time for name, time in ran if name == what]


@pytest.mark.parametrize(
    ("timing", "expected"),
    [
        ('cron = "0 0 2 * * ?"', hours(2)),
        ('cron = "0 0 2 * * *"\ndialect = "spring"\nzone = "Europe/Paris"', hours(1)),
        ("hour_of_day = 0", []),
        ("hour_of_day = 3", hours(3)),
        ("hourly = true", hours(1, 2, 3)),
        ("every_minutes = 90", hours(1.5, 3)),
        ('fixed_delay = "PT2H"\ninitial_delay = "50m"', hours(1, 3)),
        ('cron = "-"', []),
        ("hourly = true\nenabled = false", []),
    ],
)
def test_each_timing_of_the_file(make_app, ran, timing, expected):
    app = make_app(f'[schedules.cleanup]\njob = "Cleanup"\nargs = {{ days = 30 }}\n{timing}')
    with Harness(app, now=MONDAY + timedelta(minutes=10), declared=True) as harness:
        harness.advance("3h")
    assert times_of(30, ran) == expected


def test_the_file_overrides_a_decorator_and_the_environment_both(make_app, ran, monkeypatch):
    def mail_times(app):
        ran.clear()
        with Harness(app, now=MONDAY, declared=True) as harness:
            harness.advance("8h")
        return times_of("mail", ran)

    assert mail_times(make_app()) == hours(1, 7)
    assert mail_times(make_app('[schedules."Send mail"]\nhour_of_day = 5')) == hours(5)
    monkeypatch.setenv("APEXQ_SCHEDULES__SEND_MAIL__CRON", "0 0 4 * * ?")
    assert mail_times(make_app()) == mail_times(make_app("")) == hours(4)
    monkeypatch.setenv("APEXQ_SCHEDULES_ENABLED", "false")
    assert mail_times(make_app()) == []


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('job = "Claenup"\nhourly = true', "Did you mean 'Cleanup'?"),
        ('job = "Cleanup"', "no timing; expected exactly one of"),
        ('job = "Cleanup"\nhourly = true\nhour_of_day = 2', "has hourly and hour_of_day"),
        ('job = "Cleanup"\nhourly = true\nargs = { dais = 1 }', "Did you mean 'days'?"),
        ('job = "Cleanup"\ncron = "0 2 * * *"', "Did you mean '0 0 2 * * ?'?"),
        ('job = "Cleanup"\ncron = "0 0 0 30 2 ?"', "will never fire"),
        ('job = "Cleanup"\nfixed_rate = 5000', "bare number"),
        ("hourly = true", "names no job"),
    ],
)
def test_a_bad_entry_is_refused_with_the_file_the_key_and_the_cause(make_app, toml, entry, message):
    app = make_app(f"[schedules.nightly]\n{entry}")
    with pytest.raises(InvalidSettings) as refusal:
        Declarations(app, app.config)
    for part in (str(toml), "schedules.nightly", message):
        assert part in str(refusal.value)


def test_a_bad_decorator_is_refused_at_once(app):
    def nothing(): ...

    with pytest.raises(InvalidJob, match="Did you mean 'fixed_rate'"):
        app.scheduled(fixedRate="1s")
    with pytest.raises(InvalidSettings, match="exactly one"):
        app.scheduled(cron="@daily", fixed_rate="1s")(nothing)


class Deployment:
    """Beats of different versions on one store, ticked by hand."""

    def __init__(self, harness, toml):
        self.harness, self.app, self.toml = harness, harness.app, toml

    def beat(self, text, file="apexq.toml"):
        path = self.toml.with_name(file)
        path.write_text(text)
        return Beat(self.app, Declarations(self.app, Config.find(path, {})), lambda name: None)

    def run(self, *beats, seconds=1):
        for _ in range(seconds):
            self.harness._now += 1000
            for beat in beats * 3:
                beat._reload_due = 0
                beat.tick()

    def declared(self):
        return {each.name: each.description for each in self.app.triggers.list()}


@pytest.fixture
def deployment(make_app, toml):
    with Harness(make_app(), now=MONDAY) as harness:
        yield Deployment(harness, toml)


def entry(name, hour):
    return f'[schedules.{name}]\njob = "Cleanup"\nhour_of_day = {hour}\n'


def test_beats_of_two_versions_taking_turns_lose_no_pause_and_end_on_the_newer(deployment):
    app, old = deployment.app, deployment.beat(entry("kept", 1) + entry("dropped", 2))
    deployment.run(old)
    app.triggers.pause("kept")
    app.triggers.pause("dropped")
    before = deployment.declared()

    new = deployment.beat(
        "[limits]\nactive_batches = 9\n" + entry("kept", 3) + entry("added", 4), "new.toml"
    )
    for holder, other in [(old, new), (new, old)] * 2:
        deployment.run(holder, other)
        assert (holder.holds_lock, deployment.declared()) == (True, before)
        deployment.harness._now += 3000  # its lock runs out
    deployment.run(new, seconds=8)

    assert deployment.declared() == {
        "Send mail": "Every 6h",
        "added": "At 04:00, every day",
        "kept": "At 03:00, every day",
    }
    assert (app.triggers.get("kept").state, app.usage().active_batches.limit) == ("PAUSED", 9)
    new.stop()
    deployment.run(old)  # a rollback
    assert deployment.declared() == before
    assert app.triggers.get("dropped").state == "PAUSED"


def test_an_operators_timing_lasts_until_that_declaration_changes(deployment, toml):
    beat = deployment.beat(entry("a", 1))
    deployment.run(beat)
    deployment.app.triggers.reschedule("a", "0 0 5 * * ?")
    toml.write_text(entry("a", 1) + entry("b", 2))
    deployment.run(beat)
    assert (deployment.declared()["a"], "b" in deployment.declared()) == (
        "At 05:00, every day",
        True,
    )
    toml.write_text(entry("a", 3))
    deployment.run(beat)
    assert deployment.declared()["a"] == "At 03:00, every day"


@pytest.mark.parametrize("edit", ["[schedules.a", entry("a", 25), "", None])
def test_a_bad_edit_is_reported_and_changes_nothing(deployment, toml, edit):
    beat = deployment.beat(entry("a", 1))
    deployment.run(beat)
    before = deployment.declared()
    toml.unlink() if edit is None else toml.write_text(edit)
    deployment.run(beat)
    assert deployment.declared() == before
    assert str(toml) in deployment.app.health().beats[0].problem

    toml.write_text(entry("a", 2))
    deployment.run(beat)
    assert deployment.declared()["a"] == "At 02:00, every day"
    assert deployment.app.health().beats[0].problem is None


def test_declarations_and_calls_never_touch_each_others_triggers(deployment):
    app = deployment.app
    job = app.registry.named("Cleanup").model()
    by_call = app.schedule("a", "@hourly", job)
    deployment.run(deployment.beat(entry("a", 1) + entry("b", 2)))

    assert app.triggers.get("a").id == by_call
    assert "declared names: a" in app.health().beats[0].problem
    with pytest.raises(DuplicateName, match="declared"):
        app.schedule("b", "@hourly", job, replace=True)
    with pytest.raises(InvalidState, match="Pause it"):
        app.abort("b")


def test_one_function_can_have_two_schedules(app, ran):
    @app.scheduled(hour_of_day=8, name="In the morning")
    @app.scheduled(hour_of_day=20, name="In the evening")
    def digest():
        ran.append(app.now().hour)

    with Harness(app, now=MONDAY, declared=True) as harness:
        harness.advance("1d")
    assert ran == [8, 20]


def test_beats_agree_on_a_job_whose_defaults_differ_each_time(app):
    @app.scheduled(hourly=True)
    class Export(Queueable):
        run: UUID = Field(default_factory=uuid4)

        def execute(self, ctx): ...

    assert Declarations(app, app.config).digest == Declarations(app, app.config).digest
