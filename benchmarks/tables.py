"""Times `analyze` and `backtest` through the command, start-up included: `python -m benchmarks.tables`.

Each table has ten rows a user over 28 days, with ISO 8601 times in the CSV file and timestamps in the Parquet one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

COLUMNS = ("--user", "user", "--metric", "solved", "--json")
ARMS = ("--arm", "arm", "--control", "old")
TIME = ("--time", "time")
COMMANDS = {
    "analyze": ("analyze", *ARMS),
    "analyze --time": ("analyze", *ARMS, *TIME),
    "backtest": ("backtest", *TIME),
}


def write(path, rows):
    """The new arm is 4 points better, and both fall by 20 in the last three days."""
    query = f"""SELECT 'user-' || person AS user, if(person % 2 = 0, 'old', 'new') AS arm,
            TIMESTAMP '2027-01-04' + to_milliseconds((day * 86400000)::BIGINT) AS time,
            (hash(n, 'solved') % 100 < 80 + 4 * (person % 2) - 20 * (day > 25)::INT)::INT AS solved
        FROM (SELECT range AS n, hash(n) % {rows // 10} AS person, 28 * n / {rows} AS day FROM range({rows}))"""
    with duckdb.connect() as db:
        table = db.sql(query)
        (table.write_csv if path.suffix == ".csv" else table.write_parquet)(str(path))


def measure(path, command, *options):
    """Seconds on the clock, seconds of CPU, peak megabytes, and what the command found."""
    began = time.perf_counter()
    words = [Path(sys.executable).with_name("splitvane"), command, path, *COLUMNS, *options]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    wall, result = time.perf_counter() - began, json.loads(printed)
    found = result["experiments"][path.stem]["verdict"] if command == "analyze" else f"{len(result['alerts'])} alert"
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    options = parser.parse_args()
    print("| Rows | File | Command | Seconds | CPU seconds | Peak MB | Found |\n" + "| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for rows in options.rows:
            for form in ("CSV", "Parquet"):
                path = Path(folder) / f"table.{form.lower()}"
                write(path, rows)
                for title, words in COMMANDS.items():
                    runs = sorted(measure(path, *words) for _ in range(options.repeats))
                    wall, cpu, megabytes, found = runs[len(runs) // 2]
                    figures = f"{wall:.2f} | {cpu:.2f} | {megabytes:.0f} | {found}"
                    print(f"| {rows:,} | {form} | `{title}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
