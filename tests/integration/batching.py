def run(harness, job, **options):
    job_id = harness.app.execute_batch(job, **options)
    harness.drain()
    return harness.app.jobs.get(job_id)
