"""The app of the state machine, and the jobs and options from which it draws."""

import operator

from hypothesis import strategies as st

from apexq import App, Batchable, Queueable, Throttle, WaitFor

app = App("crm", limits={"daily_executions": 14, "active_batches": 2, "holding_batches": 2})


@app.job(retries=1, burst=True)
class Single(Queueable):
    def execute(self, ctx): ...

    def finalize(self, ctx, error): ...


@app.job(burst=True)
class Many(Batchable[int]):
    def start(self, ctx): ...

    def execute(self, ctx, scope): ...


SHARED, FAIR = Throttle("shared", "2/m", 2), Throttle("fair", concurrency=1, per_tenant=True)


@app.job(throttle=[SHARED, FAIR])
class Limited(Queueable):
    def execute(self, ctx): ...


@app.job(throttle=SHARED, queue="queueable")
class ManyLimited(Many):
    pass


@app.on_error
def alert(error): ...


JOBS = st.sampled_from([Single(), Many(), Single(), Many(), Limited(), ManyLimited()])
WAITS = st.sampled_from(
    [WaitFor("a"), WaitFor("b", timeout="1m"), WaitFor("b", timeout="1s", default=0)]
)
OPTIONS = st.builds(
    operator.or_,
    st.sampled_from(
        [
            {},
            {},
            {"delay": "1m"},
            {"on_quota": "hold"},
            {"expires": "30s"},
            {"unique_key": "k", "unique_until": "ended"},
            {"unique_key": "k", "on_duplicate": "ignore"},
            {"unique_key": "k", "on_duplicate": "replace", "delay": "1m", "max_delay": "2m"},
        ]
    ),
    st.sampled_from([{}, {}, {"tenant": "a"}, {"tenant": "b", "tags": ["t"]}, {"priority": 1}]),
)
