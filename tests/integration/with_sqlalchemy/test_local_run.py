"""`apexq run` shares its database with the real app."""

from apexq_testkit.local_run import LocalRun
from tests.support.notes import on_sqlite


@on_sqlite
def test_it_sends_its_own_outbox_rows_and_leaves_those_of_the_app(app, db, Session, rows):
    @app.future
    def child(whose: str):
        return whose

    @app.future
    def parent():
        with Session.begin() as session:
            db.enqueue_on_commit(session, child.job("the run's"))

    # This session's commit is not the real one, so its row is left for a beat.
    with Session.kw["bind"].begin() as connection, Session(bind=connection) as session:
        db.enqueue_on_commit(session, child.job("the app's"))
        session.commit()
    left = rows("apexq_outbox", "id")

    with LocalRun(app) as local:
        local.submit(parent.job(), None)
        list(local.steps(lambda claim: None, lambda length, is_real: None))
        assert [job.result for job in app.jobs.list(name="child")] == ["the run's"]
    assert (len(left), rows("apexq_outbox", "id")) == (1, left)
