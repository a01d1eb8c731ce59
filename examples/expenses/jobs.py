"""An approval flow. `apexq -A expenses.jobs dev`, and then:

apexq -A expenses.jobs enqueue Claim expense=7 amount=120
apexq -A expenses.jobs signal approval:7 '{"approved": true}'
"""

from decimal import Decimal

from apexq import App, Context, Queueable, WaitFor

app = App("expenses")


@app.job
class Claim(Queueable):
    expense: int
    amount: Decimal

    def execute(self, ctx: Context) -> None:
        answer = WaitFor(f"approval:{self.expense}", timeout="3d", default={"approved": False})
        app.chain(AskManager(expense=self.expense), answer, Settle(amount=self.amount))


@app.job
class AskManager(Queueable):
    expense: int

    def execute(self, ctx: Context) -> None:
        ctx.log.info("Please answer with the signal approval:%d", self.expense)


@app.job
class Settle(Queueable):
    amount: Decimal

    def execute(self, ctx: Context) -> str:
        return f"paid {self.amount}" if ctx.results[0]["approved"] else "declined"
