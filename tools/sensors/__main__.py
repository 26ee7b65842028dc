"""Train streamrk with its defaults on sensor data, beside peers that search for as long as it trained."""

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from streamrk.engine.checks import require
from tools.sensors import contest, report
from tools.sensors.contest import ESN, FOREST, KERNEL, OURS, Result
from tools.sensors.plants import PLANTS
from tools.sensors.tasks import DATA_SETS, staged


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.sensors", description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, metavar="DATA_FOLDER", help="holds NAME/train.csv and NAME/test*.csv"
    )
    parser.add_argument("--effort", choices=("quick", "normal", "high"), default="normal")
    parser.add_argument("--plants", action="store_true", help="the simulated plants, in place of the data")
    parser.add_argument(
        "--only", nargs="+", choices=[*DATA_SETS, *PLANTS], metavar="NAME", help="these data sets or plants"
    )
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="JSON Lines to add to; what it holds is not redone"
    )
    options = parser.parse_args(arguments)
    names = options.only or list(PLANTS if options.plants else DATA_SETS)
    for name in names:
        if name in DATA_SETS and not (options.data and (options.data / name / "train.csv").is_file()):
            parser.error(f"DATA_FOLDER must hold {name}/train.csv")
    try:
        saved = _saved(options.results, options.effort)
        report.show({name: _measure(name, saved.get(name, {}), options) for name in names})
    except (ValueError, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


def _saved(path: Path | None, effort: str) -> report.Results:
    results: report.Results = {}
    if path:
        path.touch()
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            try:
                entry = json.loads(line)
                if entry["effort"] == effort:
                    results.setdefault(entry["task"], {})[entry["model"]] = Result(**entry["result"])
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"line {number} of {path} is not a result of this benchmark") from error
    return results


def _measure(name: str, results: dict[str, Result], options: argparse.Namespace) -> dict[str, Result]:
    """Add the contestants that `results` lacks."""
    with tempfile.TemporaryDirectory() as folder:
        task, files = staged(name, options.data, Path(folder))
        peers = [ESN] if name in PLANTS else [FOREST] if task.classify else [ESN, KERNEL]
        for who in [OURS] if options.no_peers else [OURS, *peers]:
            if who in results:
                continue
            print(f"{name}: {who}", file=sys.stderr)
            if who == OURS:
                results[who] = contest.ours(task, files, options.effort, Path(folder, "model.msgpack"))
            else:
                results[who] = contest.peer(who, task, files, results[OURS].seconds)
            require(results[who].rows == results[OURS].rows, f"{who} and {OURS} scored other rows of {name}")
            if options.results:
                entry = {"task": name, "effort": options.effort, "model": who}
                with options.results.open("a", encoding="utf-8") as file:
                    print(json.dumps(entry | {"result": dataclasses.asdict(results[who])}), file=file)
    return results


if __name__ == "__main__":
    main()
