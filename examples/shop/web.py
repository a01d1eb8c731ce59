"""Remind me at 3 PM, from a web request. Serve it with `uvicorn shop.web:api`."""

from fastapi import FastAPI, HTTPException
from pydantic import AwareDatetime, BaseModel

from apexq import NotFound
from shop.jobs import app, remind

api = FastAPI()


class Reminder(BaseModel):
    recipient: str
    text: str
    at: AwareDatetime


@api.post("/reminders", status_code=201)
async def create_reminder(reminder: Reminder) -> dict[str, str]:
    job = remind.job(reminder.recipient, reminder.text)
    return {"id": await app.aio.enqueue(job, at=reminder.at)}


@api.delete("/reminders/{job_id}", status_code=204)
async def cancel_reminder(job_id: str) -> None:
    try:
        is_reminder = (await app.aio.jobs.get(job_id)).name == "remind"
    except NotFound:
        is_reminder = False
    if not is_reminder:
        raise HTTPException(404)
    await app.aio.abort(job_id)
