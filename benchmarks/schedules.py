"""Plays many random schedules of deliveries against flow_defs_tests/load/in_order_model.py."""

import argparse
import multiprocessing
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from flow_defs_tests.load.in_order_model import KINDS
from flow_defs_tests.load.schedules import play
from flow_defs_tests.sandbox import Sandbox


def _play(number: int) -> tuple[Counter[str], str | None]:
    """The first words of its steps, and what went wrong."""
    seed, kind = divmod(number, len(KINDS))
    with tempfile.TemporaryDirectory(prefix="flow-schedule-") as folder:
        try:
            schedule = play(Sandbox(folder), seed, KINDS[kind])
        except Exception:
            return Counter(), traceback.format_exc()
    return Counter(step.split()[0] for step in schedule.steps), None


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} It is quickest with TMPDIR in memory.")
    parser.add_argument("--first", type=int, default=0, help="The number of the first schedule.")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--workers", type=int, help="Default: one for each core.")
    arguments = parser.parse_args()
    numbers = range(arguments.first, arguments.first + arguments.count)
    steps: Counter[str] = Counter()
    wrong = 0
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        for done, (own_steps, failure) in enumerate(pool.map(_play, numbers), 1):
            steps += own_steps
            if failure:
                wrong += 1
                print(f"Schedule {numbers[done - 1]} is wrong.\n{failure}", flush=True)
            if done % 100 == 0 or done == len(numbers):
                print(f"{done:,} schedules, {wrong} wrong. Steps: {dict(steps.most_common())}", flush=True)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
