"""A contender in a process of its own, so that its memory and threads are its alone."""

import multiprocessing
from functools import partial

from bench import contenders
from bench.footprint import added_memory
from bench.timing import settle, timed


class Worker:
    """Prepares one problem at a time. Calling the worker runs the job."""

    def __init__(self, name, time_limit):
        self.name, self._time_limit = name, time_limit
        self._process = None
        self.set_up_seconds = self.megabytes = 0.0

    def prepare(self, problem):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, far_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(self.name, far_end), daemon=True)
            self._process.start()
            far_end.close()
        self.set_up_seconds, self.megabytes = self._ask(problem, None), 0.0

    def __call__(self):
        megabytes, run = self._ask(None, self._time_limit)
        self.megabytes = max(megabytes, self.megabytes)
        return run

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

    def _ask(self, request, time_limit):
        self._pipe.send(request)
        if not self._pipe.poll(time_limit):
            self.close()
            raise TimeoutError(f"stopped after {time_limit:g} s")
        try:
            reply = self._pipe.recv()
        except EOFError:
            self.close()
            raise RuntimeError("its process died") from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _serve(name, pipe):
    job = None
    while True:
        problem = pipe.recv()
        try:
            if problem is None:
                reply = added_memory(job)
            else:
                contenders.adapter(name)  # so that imports are not timed
                reply, job = timed(partial(contenders.prepare, name, problem))
        except Exception as error:
            # A library's own exception class would make the parent import the library.
            reply = (ImportError if isinstance(error, ImportError) else RuntimeError)(str(error))
        settle()
        pipe.send(reply)
