"""Runs the installed command, as a user would."""

import asyncio
import subprocess
import sys
from pathlib import Path

SPLITVANE = Path(sys.executable).with_name("splitvane")


async def splitvane(folder, *arguments, status=0):
    """Run it in `folder`, check its exit status, and give its standard output, or its errors where it failed."""
    command = [SPLITVANE, *map(str, arguments)]
    done = await asyncio.to_thread(subprocess.run, command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout
