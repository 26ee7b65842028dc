"""Spoil models and snapshots, and use whatever loads: python -m tools.fuzz [--cases N]

Anything but sound rows or a ValueError is a fault, and is printed with its case number. It needs Linux.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tools.fuzz import building
from tools.fuzz.cases import CASE_SECONDS, FAMILIES, OUTCOMES, work
from tools.timing import print_table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=12_000)
    parser.add_argument("--first", type=int, default=0, help="a case's number is its seed")
    parser.add_argument("--kernels", nargs="+", choices=building.KERNELS, default=list(building.KERNELS))
    parser.add_argument("--precisions", nargs="+", choices=building.PRECISIONS, default=building.PRECISIONS)
    options = parser.parse_args()
    os.environ |= {"MALLOC_PERTURB_": "1", "PYTHONFAULTHANDLER": "1"}  # glibc fills new memory with 0xfe
    numbers, counts, slowest = range(options.first, options.first + options.cases), Counter(), (0.0, 0)
    with tempfile.TemporaryDirectory() as folder:
        while numbers:
            results, far_end = multiprocessing.Pipe(duplex=False)
            child = multiprocessing.get_context("spawn").Process(
                target=work, args=(numbers, options, Path(folder), far_end)
            )
            child.start()
            far_end.close()
            for number in numbers:
                numbers = numbers[1:]
                try:
                    outcome, seconds = results.recv()
                except EOFError:
                    counts[FAMILIES[number % len(FAMILIES)], "fault"] += 1
                    print(f"case {number}: it crashed, or took over {CASE_SECONDS} s", file=sys.stderr)
                    break
                counts[FAMILIES[number % len(FAMILIES)], outcome] += 1
                slowest = max(slowest, (seconds, number))
            child.join()
    rows = [[family, *(counts[family, each] for each in OUTCOMES)] for family in dict.fromkeys(FAMILIES)]
    print_table(["cases", *OUTCOMES], rows)
    print("The slowest took {:.1f} s: case {}.".format(*slowest))
    return int(any(outcome == "fault" for _, outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
