"""The data sets, and what their columns mean. Nothing here is a setting of any model."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tools.sensors.plants import simulate


class Task(NamedTuple):
    inputs: tuple[str, ...] = ("u",)
    target: str = "y"
    tests: tuple[str, ...] = ("test",)
    warm_up: int = 0  # true targets that begin each test, and are not scored
    unit: str = ""
    scale: float = 1.0  # from the file's unit to that one
    classify: bool = False
    group: str = ""
    unlabelled: int | None = None  # the label that stands for none

    def read(self, path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each recording's inputs and target, which is NaN where there is none."""
        table = pd.read_csv(path)
        parts = [part for _, part in table.groupby(self.group, sort=False)] if self.group else [table]
        return [
            (part[list(self.inputs)].to_numpy(float), part[self.target].to_numpy(float)) for part in parts
        ]


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"u{number + 1}" for number in range(count))


DATA_SETS = {
    "silverbox": Task(tests=("test", "test_arrow_full"), warm_up=50, unit="mV", scale=1000),
    "wiener_hammerstein": Task(warm_up=50, unit="mV", scale=1000),
    "cascaded_tanks": Task(warm_up=50, unit="V"),
    "emps": Task(warm_up=20, unit="mm", scale=1000),
    "sru": Task(_numbered(5), "y2"),
    "debutanizer": Task(_numbered(7)),
    "occupancy": Task(
        ("Temperature", "Humidity", "Light", "CO2", "HumidityRatio"),
        "Occupancy",
        ("test", "test_2"),
        classify=True,
    ),
    "hapt_imu": Task(("ax", "ay", "az"), "label", classify=True, group="experiment", unlabelled=0),
}


def staged(name: str, data: Path, folder: Path) -> tuple[Task, dict[str, Path]]:
    """A data set or a plant, and its files by split. Those that must be made are written in `folder`."""
    if name in DATA_SETS:
        task = DATA_SETS[name]
        files = {split: data / name / f"{split}.csv" for split in ("train", *task.tests)}
        if task.unlabelled is None:
            return task, files
        blank = {task.target: {str(task.unlabelled): ""}}
        tables = (pd.read_csv(path, dtype=str).replace(blank) for path in files.values())
    else:
        logs = simulate(name)
        task = Task(_numbered(logs.train_inputs.shape[1]), warm_up=50)
        columns = [*task.inputs, task.target]
        tables = (pd.DataFrame(np.column_stack(run), columns=columns) for run in (logs[:2], logs[2:]))
    files = {split: folder / f"{split}.csv" for split in ("train", *task.tests)}
    for path, table in zip(files.values(), tables, strict=True):
        table.to_csv(path, index=False)
    return task, files
