import asyncio
import json

from django.tasks import task

ran = []


@task
def add(a, b=0):
    ran.append(a)
    return (a + b,)


@task(priority=5)
async def add_later(a, b):
    await asyncio.sleep(0)
    return a + b


@task
def parse(text):
    return json.loads(text)


@task
async def parse_later(text):
    return json.loads(text)


@task(takes_context=True)
def flaky(context):
    if context.attempt == 1:
        raise TimeoutError
    return [context.attempt, context.task_result.id, context.task_result.status]
