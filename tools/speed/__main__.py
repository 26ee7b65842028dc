"""Speed beside the peers and the hardware: python -m tools.speed [PART...] [--toy]"""

import argparse
import importlib
import os
import subprocess
import sys

from tools.speed import PARTS

_SLOW_BLAS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"  # these would hold the peers back


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {unknown.pop()!r}")
    for part in options.parts or PARTS:
        if options.here:
            importlib.import_module(f"tools.speed.{part}").tables(options.toy)
        else:  # in a process of its own, as a part may keep to one core
            print(f"## {part}\n", flush=True)
            command = [sys.executable, "-m", "tools.speed", part, "--here", *["--toy"] * options.toy]
            subprocess.run(
                command, env={k: v for k, v in os.environ.items() if k not in _SLOW_BLAS}, check=True
            )


main()
