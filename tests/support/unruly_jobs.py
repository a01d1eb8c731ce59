"""Jobs that start threads and processes, hang and kill, for real workers."""

import asyncio
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import Context
from functools import cache
from pathlib import Path
from queue import SimpleQueue

import apexq
from apexq import App, Queueable
from tests.support.journal import note, wait_at

app = App("crm")
shared, narrow = ThreadPoolExecutor(20), ThreadPoolExecutor(1)


@app.future(queue="unread")
def child(number: int): ...


def contribute(number):
    child.enqueue(number)
    apexq.current().count("sum", number)


@app.job(timeout="6s")
class Mixed(Queueable):
    number: int
    ending: str

    def execute(self, ctx):
        note("began")
        wait_at("go")
        contribute(self.number)
        shared.submit(contribute, self.number).result()
        thread = threading.Thread(target=contribute, args=(self.number,))
        thread.start()
        thread.join()
        wait_at("never" if self.ending == "timeout" else "")
        assert self.ending == "ok"


@app.job(timeout="6s")
class MixedAsync(Mixed):
    async def execute(self, ctx):
        async def in_a_task():
            contribute(self.number)

        note("began", loop=id(asyncio.get_running_loop()))
        while not Path("go").exists():
            await asyncio.sleep(0.05)
        contribute(self.number)
        await asyncio.gather(in_a_task(), asyncio.to_thread(contribute, self.number))
        await asyncio.sleep(60 * (self.ending == "timeout"))
        assert self.ending == "ok"


@app.future
def neighbour(gate: str = "", seconds: float = 0):
    note("neighbour")
    wait_at(gate)
    time.sleep(seconds)


@app.future
def poison():
    note("poison")
    time.sleep(0.3)
    os.killpg(0, signal.SIGKILL)  # the tests give each worker a process group of its own


@app.future(timeout="1s", retries=1, backoff="1ms")
def shell(how: str):
    """Notes whether the last attempt's subprocess is still there."""
    note("shell", is_beside_another=is_running(Path("pid")))
    script = "sleep 100 & echo $! > pid; wait"
    if how == "system":
        os.system(script)
    elif how == "run":
        subprocess.run(script, shell=True)
    elif apexq.current().attempt == 1:
        subprocess.Popen(script, shell=True)
        wait_at("pid")
        os.kill(os.getpid(), signal.SIGKILL)


def is_running(pid_file):
    try:
        return ") Z" not in Path(f"/proc/{int(pid_file.read_text())}/stat").read_text()
    except OSError:
        return False


@app.future(timeout="500ms")
def stuck(on_a_thread: bool = False):
    if on_a_thread:
        thread = threading.Thread(target=time.sleep, args=(600,))
        thread.start()
        wait_at("never")
    time.sleep(600)


@app.future(timeout="500ms")
async def never_awaits():
    while True:
        pass


@app.future
async def awaits():
    await asyncio.sleep(0)


@app.future(timeout="500ms")
def blocked(on: str):
    while on == "logging":
        logging.getLogger("chatty").warning("")
    if on == "event":
        threading.Event().wait()
    if on == "item":
        shared.submit(wait_at, "never").result()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(time.sleep, [600])


@app.future
async def awaits_for_ever():
    note("awaits")
    await asyncio.sleep(600)


@app.future(timeout="500ms")
async def blocks_the_loop():
    time.sleep(600)


@app.future(timeout="1s")
async def sleeps_too_long():
    await asyncio.sleep(600)


@app.future(timeout="500ms")
def queues_items():
    Context().run(narrow.submit, wait_at, "go")  # someone else's item keeps the executor busy
    narrow.submit(journal_line, "item")
    wait_at("never")


@app.future
def frees_the_executor():
    Path("go").touch()
    narrow.submit(int).result()


def journal_line(event):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        print(json.dumps({"event": event}), file=journal)


@app.future(timeout="2s")
def runs(seconds: int):
    note("runs")
    return subprocess.run(["sleep", str(seconds)]).returncode


@app.future(timeout="2s")
async def runs_async(seconds: int):
    note("runs")
    return await (await asyncio.create_subprocess_exec("sleep", str(seconds))).wait()


@app.future
def runs_patiently(seconds: int):
    return runs(seconds)


@app.future
async def runs_async_patiently(seconds: int):
    return await runs_async(seconds)


@app.future(timeout="1s", retries=1, backoff="1ms")
def leaves(kind: str):
    """Its first attempt times out, and the second says whether what that left is still there."""
    pid_file = Path(kind)
    if apexq.current().attempt == 2:
        return "running" if is_running(pid_file) else "gone"
    if kind == "thread":
        threading.Thread(target=time.sleep, args=(600,)).start()
        pid_file.write_text(str(os.getpid()))
    elif kind == "orphan":
        os.system("sleep 600 & echo $! > orphan")
    else:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        pool.submit(time.sleep, 600)
        pid_file.write_text(str(multiprocessing.active_children()[0].pid))
    note("leaves")
    return wait_at("never")


@cache
def requests_to_a_daemon():
    def serve():
        while True:
            requests.get().put(child.enqueue(0))

    requests = SimpleQueue()
    threading.Thread(target=serve, daemon=True).start()
    return requests


@app.future(timeout="1s")
def uses_a_daemon(hangs: bool):
    requests_to_a_daemon().put(replies := SimpleQueue())
    replies.get()
    wait_at("never" if hangs else "")


@app.future
def leaves_a_daemon():
    """Its children come and go while later steps run."""
    subprocess.Popen("while [ ! -e go ]; do sleep 0.2 || touch hurt; done", shell=True)


def submit(number):
    return child.enqueue(number)


@app.future
def uses_processes(method: str):
    context = multiprocessing.get_context(method)
    with ProcessPoolExecutor(2, context) as executor, context.Pool(1) as pool:
        pool.apply_async(time.sleep, (600,))
        return list(executor.map(submit, range(3)))


@app.future
async def leaves_the_loop_busy():
    def block():
        Path("blocked").touch()
        wait_at("go")

    asyncio.get_running_loop().call_later(0.1, block)
