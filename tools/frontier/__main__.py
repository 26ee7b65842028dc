"""Error against time per frame. Train each task into WORK once, and then time it as often as you like."""

import argparse
import logging
from pathlib import Path

import streamrk
from tools.frontier import report
from tools.frontier.entries import Shelf
from tools.timing import use_one_core

TASKS = {
    "wiener-hammerstein": ("Wiener-Hammerstein", "test RMSE, mV"),
    "speech": ("Speech", "frame error, %"),
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.frontier", description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    commands = parser.add_subparsers(dest="command", required=True)
    plant = commands.add_parser("wiener-hammerstein", help="train and score its contestants")
    plant.add_argument("data", type=Path, metavar="FOLDER", help="holds train.csv and test.csv")
    speech = commands.add_parser("speech", help="train and score its contestants")
    speech.add_argument("data", type=Path, metavar="SPEECH", help="holds train/ and dev/")
    speech.add_argument("checkpoints", type=Path, metavar="CHECKPOINTS", help="the WORK of tools.phones")
    timing = commands.add_parser("time", help="time what WORK holds, and print the tables")
    timing.add_argument("--figures", type=Path, metavar="FOLDER", help="draw the plots there")
    timing.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args(arguments)
    try:
        if options.command == "time":
            _time(options.work, options.figures, max(options.rounds, 1))
        else:
            _train(Shelf(options.work / options.command), options)
    except (ValueError, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


def _train(shelf: Shelf, options: argparse.Namespace) -> None:
    from tools.frontier import plant, speech  # timing needs no JAX

    if options.command == "speech":
        model = streamrk.load("phones-en")
        speech.Speech(options.data, options.checkpoints, speech.Sizes(), model).train(shelf)
    else:
        plant.Plant(options.data, plant.Sizes()).train(shelf)


def _time(work: Path, figures: Path | None, rounds: int) -> None:
    found = {task: entries for task in TASKS if (entries := Shelf(work / task).entries())}
    if not found:
        raise ValueError(f"{work} holds no contestants: train {' or '.join(TASKS)} into it first")
    use_one_core()
    for task, entries in found.items():
        (title, error), field = TASKS[task], report.timed(entries, rounds)
        print(f"{title}. A speed-up is at equal or better error, and in bold if under {report.TARGET:g}×.\n")
        report.print_tables(field, error)
        if figures:
            report.plot(field, title, error, figures / f"frontier-{task}.png")


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("streamrk").setLevel("INFO")
    main()
