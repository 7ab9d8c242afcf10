"""Stopping long work in any thread when its caller is interrupted."""

import threading


class AbandonedError(BaseException):
    """The thread that asked for this work has stopped waiting for it."""


class _Current(threading.local):
    # A worker sets this to a list that becomes non-empty when its job has failed.
    failures: list[BaseException] | None = None


current = _Current()


def check_interrupt() -> None:
    """Raise if this thread's work is abandoned.

    Kernels call it every few tens of milliseconds. In the main thread, merely running Python
    code delivers a pending Ctrl-C.
    """
    if current.failures:
        raise AbandonedError
