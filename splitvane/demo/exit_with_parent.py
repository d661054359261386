"""Runs `splitvane` until its standard input closes, so that not even a killed demo leaves a server behind."""

import os
import runpy
import signal
import threading


def _stop_with_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_input, daemon=True).start()
    runpy.run_module("splitvane", run_name="__main__")
