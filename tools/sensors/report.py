"""The results as Markdown tables."""

import math

from tools.sensors.contest import ESN, OURS, Result
from tools.sensors.plants import PLANTS
from tools.sensors.tasks import DATA_SETS, Task
from tools.timing import print_table

Results = dict[str, dict[str, Result]]  # by task, and then by contestant

_TRUST = [
    ("inside the 90% interval", "silverbox", "test", "covered"),
    ("inside the 90% interval", "wiener_hammerstein", "test", "covered"),
    ("novelty above 1", "silverbox", "test", "novel"),
    ("novelty above 1, in the arrow's last 2,000", "silverbox", "test_arrow_full", "novel at the end"),
]


def show(results: Results) -> None:
    sets = {name: each for name, each in results.items() if name in DATA_SETS}
    plants = {name: each for name, each in results.items() if name in PLANTS}
    for title, classify in ("Test RMSE in free run", False), ("Test accuracy", True):
        _scores(title, {name: each for name, each in sets.items() if DATA_SETS[name].classify == classify})
    _scores("Test RMSE in free run, on simulated plants", plants)
    ratios = [each[OURS].scores["test"] / each[ESN].scores["test"] for each in plants.values() if ESN in each]
    if ratios:
        wins, mean = sum(ratio < 1 for ratio in ratios), math.prod(ratios) ** (1 / len(ratios))
        print(
            f"{OURS} wins on {wins} of {len(ratios)}. The geometric mean of its RMSE ratios is {mean:.2f}.\n"
        )
    _table(
        "Intervals and novelty",
        ["rows", "file", "share"],
        [
            [meaning, f"{name} `{test}`", f"{sets[name][OURS].details[test][figure]:.1%}"]
            for meaning, name, test, figure in _TRUST
            if name in sets and sets[name][OURS].details
        ],
    )
    _table(
        "Cost. A peer searches for as long as streamrk trained, and its final fit comes on top",
        ["data", "model", "training, s", "trials", "cells, units or trees", "µs a step"],
        [
            [name, who, f"{each.seconds:.0f}", each.details.get("trials", ""), each.size, f"{each.step:.1f}"]
            for name, contestants in results.items()
            for who, each in contestants.items()
        ],
    )


def _scores(title: str, results: Results) -> None:
    contestants = list(dict.fromkeys(who for each in results.values() for who in each))
    rows: list[list[object]] = []
    for name, each in results.items():
        task = DATA_SETS.get(name, Task())
        for test in task.tests:
            label = name + f" `{test}`" * (len(task.tests) > 1) + f", {task.unit}" * bool(task.unit)
            rows.append([label, *(_score(task, each.get(who), test) for who in contestants)])
    _table(title, ["data", *contestants], rows)


def _score(task: Task, result: Result | None, test: str) -> str:
    if not result:
        return ""
    return (
        f"{result.scores[test]:.1%}"
        if task.classify
        else f"{result.scores[test] * task.scale:#.3g}".rstrip(".")
    )


def _table(title: str, header: list[str], rows: list[list[object]]) -> None:
    if rows:
        print(f"{title}:\n")
        print_table(header, rows)
