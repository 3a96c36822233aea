"""Runs a command in another process, and suspends it at a chosen call."""

import contextlib
import itertools
import multiprocessing
import os
import pkgutil
import signal
import time
from pathlib import Path

import torch

from grabtorch.cli import main

_TIMEOUT_SECONDS = 100


def _run_until_suspended(arguments, function_path, call_index, connection):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)  # the parent's thread pools do not survive a fork
    torch.cuda.is_available = lambda: False
    owner_path, _, name = function_path.rpartition(".")
    owner, call_indices = pkgutil.resolve_name(owner_path), itertools.count()
    function = getattr(owner, name)

    def call_and_suspend(*values, **keywords):
        result = function(*values, **keywords)
        if next(call_indices) == call_index:
            connection.send("suspended")
            for _ in range(100 * _TIMEOUT_SECONDS):
                time.sleep(0.01)
        return result

    setattr(owner, name, call_and_suspend)
    main([str(argument) for argument in arguments])


@contextlib.contextmanager
def suspend_job(arguments, function_path, call_index=0, start_method="fork"):
    """Runs the command until that call of the function returns.

    Yields a function that sends it a signal, and returns its exit status.
    """
    context = multiprocessing.get_context(start_method)  # "spawn" takes seconds longer
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(
        target=_run_until_suspended, args=(arguments, function_path, call_index, sender)
    )
    process.start()
    sender.close()

    def stop_job(signal_number):
        os.kill(process.pid, signal_number)
        process.join(_TIMEOUT_SECONDS)
        return process.exitcode

    try:
        assert receiver.poll(_TIMEOUT_SECONDS)
        assert receiver.recv() == "suspended"
        yield stop_job
    finally:
        process.kill()
        process.join()


def read_files(directory="."):
    """Returns the content of every file below `directory`, hidden ones included."""
    return {x.as_posix(): x.read_bytes() for x in Path(directory).rglob("*") if x.is_file()}


def list_hidden_paths(directory="."):
    return sorted(Path(directory).rglob(".*"))
