"""A process that runs one function at a time, so that a case that hangs or crashes costs only that case."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from .case import Row

Task = Callable[[], Row]
"""It must be picklable."""

SPOILT = "spoilt"
"""A key by which a task says that its process must not be used again."""
NO_ANSWER = "no answer"


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:400]


def serve(connection: Connection) -> None:
    while True:
        try:
            task = connection.recv()
        except EOFError:
            return
        try:
            row = task()
        except Exception as error:
            # After some errors CUDA fails every later call, and after others memory stays taken.
            row = {"error": describe(error), SPOILT: True}
        connection.send(row)


class Worker:
    """It starts when it is first asked, and again after a failure. Each new process runs `warm_up` first."""

    def __init__(self, warm_up: Task, start_seconds: float = 120) -> None:
        self.warm_up, self.start_seconds = warm_up, start_seconds
        self.process: BaseProcess | None = None

    def start(self) -> str | None:
        """Returns what went wrong, if anything did."""
        if self.process is not None:
            return None
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,))
        self.process.start()
        theirs.close()
        return self.ask(self.warm_up, self.start_seconds).get("error")

    def ask(self, task: Task, seconds: float) -> Row:
        if error := self.start():
            return {"error": f"it did not start: {error}"}
        try:
            self.connection.send(task)
            answered = self.connection.poll(seconds)
            row = self.connection.recv() if answered else {"error": f"{NO_ANSWER} in {seconds:.3g} s", SPOILT: True}
        except (EOFError, OSError):
            row = {"error": "the process died", SPOILT: True}
        if row.pop(SPOILT, False):
            self.stop()
        return row

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None
