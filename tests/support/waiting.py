import time


def wait_for(condition, timeout=30, what=None):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what or condition.__code__}")
        time.sleep(0.02)
    return value


def finished(harness, job_id, after="0s"):
    harness.advance(after)
    return harness.app.jobs.get(job_id)
