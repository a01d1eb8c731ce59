"""`apexq -A sync.jobs dev`, then `apexq -A sync.jobs run-now FindAccounts`"""

from collections.abc import Iterator
from decimal import Decimal

from apexq import App, Batchable, Checkpoint, Context, Queueable, Retry, Throttle
from sync import bank

app = App("sync")
bank_api = Throttle("bank", rate="10/s", concurrency=3)


@app.scheduled(cron="0 0 2 * * ?", zone="Europe/Paris", scope=10, throttle=bank_api)
class FindAccounts(Batchable[int]):
    def start(self, ctx: Context) -> Iterator[int | Checkpoint]:
        cursor = ctx.resume_from or 0
        while cursor is not None:
            try:
                accounts, cursor = bank.accounts(cursor)
            except bank.TooManyRequests:
                raise Retry(after="2s", throttle=bank_api) from None
            yield from accounts
            yield Checkpoint(cursor)

    def execute(self, ctx: Context, scope: list[int]) -> list[int]:
        return [account for account in scope if account % 5]  # the others are closed

    def finish(self, ctx: Context) -> None:
        accounts = [account for chunk in ctx.chunk_results for account in chunk]
        app.chain([fetch_balance.job(account) for account in accounts], SendTotal())


@app.future(throttle=bank_api, retries=9, retry_on=bank.TooManyRequests, max_backoff="30s")
def fetch_balance(account: int) -> Decimal:
    return bank.balance(account)


@app.job
class SendTotal(Queueable):
    def execute(self, ctx: Context) -> str:
        return f"{len(ctx.results)} accounts hold {sum(ctx.results)}"
