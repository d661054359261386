"""`splitvane demo` as a subprocess that keeps serving."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def running_demo(folder, **env):
    """The demo's JSON, with `dashboard`, `proxy`, `config` and the report. `folder` must be new or empty."""
    command = [sys.executable, "-m", "splitvane", "demo", "--stay", "--json", "--dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | env) as process:
        try:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if line == "}\n":
                    break
            assert lines, "the demo ended before its verdict"
            yield json.loads("".join(lines))
        finally:
            process.terminate()
