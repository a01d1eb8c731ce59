"""The shop's API. Serve it with `uvicorn shop.web:api`."""

from datetime import datetime
from zoneinfo import ZoneInfo

from fastapi import FastAPI, HTTPException
from pydantic import AwareDatetime, BaseModel, Field

from apexq import NotFound
from shop.app import app, db
from shop.billing import Charge
from shop.chores import remind
from shop.models import Order, Session

SHOPS_ZONE = ZoneInfo("Asia/Ho_Chi_Minh")

api = FastAPI()


class NewOrder(BaseModel):
    email: str = Field(max_length=255)
    cents: int = Field(gt=0, le=10**8)


@api.post("/orders", status_code=201)
def create_order(new: NewOrder) -> dict[str, object]:
    """The order and its job commit together, even if Redis is down."""
    with Session.begin() as session:
        session.add(order := Order(**new.model_dump(), day=datetime.now(SHOPS_ZONE).date()))
        session.flush()  # for its id
        job_id = db.enqueue_on_commit(session, Charge(order_id=order.id))
        return {"id": order.id, "job_id": job_id}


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
