"""`apexq run` shares its database with the real app."""

from apexq_testkit.local_run import local_run
from tests.support.notes import on_sqlite


@on_sqlite
def test_it_and_the_real_app_each_send_only_their_own_outbox_rows(app, db, Session, rows):
    def leave_a_row(whose):
        # This session's commit is not the real one, so its row is left for a sweep.
        with Session.kw["bind"].begin() as connection, Session(bind=connection) as session:
            db.enqueue_on_commit(session, child.job(whose))
            session.commit()

    @app.future
    def child(whose: str):
        return whose

    @app.future
    def parent():
        with Session.begin() as session:
            db.enqueue_on_commit(session, child.job("sent at once"))
        leave_a_row("swept")

    leave_a_row("the app's")
    with local_run(lambda: app) as local:
        local.submit(parent.job(), None)
        list(local.steps(lambda claim: None, lambda length, is_real: None))
        assert {job.result for job in app.jobs.list(name="child")} == {"sent at once", "swept"}
        leave_a_row("not sent yet")

    with db.tables() as tables:
        [(_, seen_by_a_beat)] = tables.unsent(0, 10)
    assert ("the app's" in seen_by_a_beat, len(rows("apexq_outbox", "id"))) == (True, 2)
