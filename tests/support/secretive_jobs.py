"""Jobs that have hidden fields, and are careless with them."""

import logging
import os
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter, field_validator

from apexq import App, Batchable, Queueable, current


class Card(BaseModel):
    holder: str
    number: str = Field(repr=False)


def build(**settings):
    app = App("crm", **settings)

    @app.job(stateful=True, retries=1, backoff="10ms")
    class Charge(Queueable):
        note: str
        cards: list[Card] = []
        token: str = Field(default=os.environ["DEFAULT_TOKEN"], repr=False)

        @field_validator("token")
        @classmethod
        def check(cls, token):
            if token.endswith("bad"):
                raise ValueError(f"{token} is malformed")
            return token

        def execute(self, ctx):
            earlier, self.token = self.token, f"{self.token[:-1]}-renewed"
            ctx.log.info("%s with %s, then %s", self.note, earlier, self.token)
            print(self.note, self.model_dump())
            try:
                TypeAdapter(int).validate_python(self.token * 9)
            except ValueError as error:
                logging.getLogger("billing").exception("%s failed for %s", self.note, earlier)
                raise ExceptionGroup(self.note, [KeyError(self.model_dump())]) from error

        def finalize(self, ctx, error):
            ctx.log.info("%s %s", self.model_dump(), error)

    @app.future
    async def log_in(note: str, password: Annotated[str, Field(repr=False)]):
        current().log.info(note)
        raise ConnectionError(f"{note}: {password!r} was refused")

    @app.future
    def look_up(note: str, card: Card):
        return {"note": note, "card": card, "again": card.number}

    @app.job
    class Bill(Batchable[Card]):
        cards: list[Card]

        def start(self, ctx):
            return [*self.cards, Card(holder="", number=os.environ["DEFAULT_TOKEN"])]

        def execute(self, ctx, scope):
            numbers = [card.number for card in scope]
            raise ValueError(scope[0].holder, numbers)

    @app.on_error
    def alert(error):
        current().log.info("%s", error)

    return app
