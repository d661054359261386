"""Sets up the allocator and the garbage collector for a process that runs for months."""

import ctypes
import gc
from contextlib import suppress

WORKER_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**20), "MALLOC_TRIM_THRESHOLD_": str(2**24)}
"""Has glibc give a worker's large blocks back at once, and keep small ones. It would otherwise hoard the large ones."""
_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Have the hub's threads share what they free. Each would otherwise keep as much as its largest query took."""
    with suppress(AttributeError):  # Only glibc has this setting.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def collect_less_often() -> None:
    """Call it once the code is loaded. That lasts as long as the process, so collections need not walk it."""
    gc.freeze()
    # At the default of 700 allocations, collecting takes a few per cent of the relay's time, and a tenth of ingest's.
    gc.set_threshold(20_000)
