"""A model's errors on tables. They are summed batch by batch, so memory stays level."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamrk.engine.checks import require
from streamrk.io.plots import Traces
from streamrk.io.predicted import Predicted
from streamrk.io.predictions import predict_tables
from streamrk.io.states import numeric_inputs
from streamrk.io.tables import Table
from streamrk.io.tables.spelling import NO_VALUE, readings
from streamrk.model.model import Model
from streamrk.train.columns import find_markers, fresh_results
from streamrk.train.evaluation import Classification
from streamrk.train.parallel import in_parallel

log = logging.getLogger("streamrk")

_JUDGED_VALUES = 500_000  # the first of the truth, which show whether it is repeated between results


class TableScore:
    """`confusion` is for a classifier, and `traces`, the rows in outline, for a regressor."""

    def __init__(self, model: Model) -> None:
        self.labels, self.targets, self._extras = model.labels, model.targets, model.extras
        self._forecasts = model.horizon > 0
        self.confusion, self.traces = np.zeros((len(self.labels) + 1, len(self.labels)), int), Traces()
        self._frames, self._novel = 0, np.zeros(2)  # the rows that are novel, and those with an output
        # For each target: the rows scored, their squared and absolute errors, and those in their interval.
        self._sums = np.zeros((4, len(self.targets)))
        self._mean, self._scatter = np.zeros((2, len(self.targets)))  # of the truth
        self._others: dict[str, np.ndarray] = {}  # for more figures like rmse: the rows and squared errors
        self._first_truth, self._last_truth = np.empty((2, 0, len(self.targets)))
        self.markers: list[str] = []  # numbers among the first rows that look like no value

    def add(self, truth: np.ndarray, outputs: np.ndarray, novelty: np.ndarray | None) -> None:
        """`truth` is NaN where a row is not scored."""
        predicted, extras = np.hsplit(outputs, [len(self.labels or self.targets)])
        novel = None if novelty is None else np.heaviside(novelty - 1, 0)
        if novel is not None:
            self._novel += np.nansum(novel), np.isfinite(novel).sum()
        scored = ~np.isnan(truth)
        if self.labels:
            given = predicted[scored[:, 0]].argmax(axis=1)
            self.confusion += Classification.of(self.labels, truth[scored].astype(int), given).confusion
            return
        intervals = (
            extras[:, : 2 * len(self.targets)].reshape(*truth.shape, 2) if self._has_intervals else None
        )
        self.traces.add(truth, predicted, intervals, novel)
        if not self._forecasts:
            self._add_new_values(truth, predicted)
        covered = scored if intervals is None else (intervals[..., 0] <= truth) & (truth <= intervals[..., 1])
        errors = np.where(scored, np.abs(predicted - truth), 0)
        mean = np.nansum(truth, axis=0) / np.maximum(scored.sum(axis=0), 1)
        sums = np.array([each.sum(axis=0) for each in (scored, errors**2, errors, covered)])
        self._pool(int(scored.any(axis=1).sum()), sums, mean, np.nansum((truth - mean) ** 2, axis=0))

    def add_errors(self, figure: str, errors: np.ndarray) -> None:
        sums = np.array([np.isfinite(errors).sum(axis=0), np.nansum(errors**2, axis=0)])
        self._others[figure] = self._others.get(figure, 0) + sums

    def merge(self, other: TableScore) -> None:
        self.confusion += other.confusion
        self.traces.extend(other.traces)
        self._novel += other._novel
        self._keep(other._first_truth)
        self.markers += [marker for marker in other.markers if marker not in self.markers]
        self._others |= {name: self._others.get(name, 0) + sums for name, sums in other._others.items()}
        self._pool(other._frames, other._sums, other._mean, other._scatter)

    def figures(self) -> dict[str, Any]:
        novel = {"novel": float(self._novel[0] / self._novel[1])} if self._novel[1] else {}
        if self.labels:
            return Classification(self.labels, self.confusion).figures() | novel
        counts = self._sums[0]
        require(counts.all(), "there is no row with a target to score")
        squared, mae, coverage = self._sums[1:] / counts
        by_target: dict[str, Any] = {}
        for at, name in enumerate(self.targets):
            rmse, spread = float(squared[at] ** 0.5), float((self._scatter[at] / counts[at]) ** 0.5)
            is_constant = spread <= 1e-14 * abs(self._mean[at])
            by_target[name] = {
                "rmse": rmse,
                "nrmse": None if is_constant else rmse / spread,
                "mae": float(mae[at]),
            }
            by_target[name] |= {"coverage": float(coverage[at])} if self._has_intervals else {}
        figures: dict[str, Any] = {"frames": self._frames, "rmse": float(np.sqrt(squared.mean()))}
        for name, (rows, squares) in self._others.items():
            if rows.all() and (name != "new_value_rmse" or fresh_results(self._first_truth) is not None):
                figures[name] = float(np.sqrt(np.mean(squares / rows)))
        if self._has_intervals:
            figures["coverage"] = float(self._sums[3].sum() / counts.sum())
        return figures | novel | {"targets": by_target}

    @property
    def _has_intervals(self) -> bool:
        return len(self._extras) > ("novelty" in self._extras)

    def _add_new_values(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        self._keep(truth)
        known = ~np.isnan(truth).any(axis=1)
        values = np.concatenate([self._last_truth, truth[known]])
        errors = (predicted - truth)[known][1 - len(self._last_truth) :]
        self.add_errors("new_value_rmse", errors[np.diff(values, axis=0).any(axis=1)])
        self._last_truth = values[-1:]

    def _keep(self, truth: np.ndarray) -> None:
        if (room := _JUDGED_VALUES // len(self.targets) - len(self._first_truth)) > 0:
            self._first_truth = np.concatenate([self._first_truth, truth[:room]])

    def _pool(self, frames: int, sums: np.ndarray, mean: np.ndarray, scatter: np.ndarray) -> None:
        """Plain sums of squares would lose a small spread around a large mean."""
        share, shift = sums[0] / np.maximum(self._sums[0] + sums[0], 1), mean - self._mean
        self._scatter = self._scatter + scatter + shift**2 * self._sums[0] * share
        self._mean, self._sums, self._frames = (
            self._mean + shift * share,
            self._sums + sums,
            self._frames + frames,
        )


def evaluate_tables(
    model: Model,
    tables: Iterable[Table | Iterable[Table]],
    group: str = "",
    warm_up: int = 0,
    ignore_time: bool = False,
) -> TableScore:
    """Each table, whole or in batches, starts afresh. Pass `model.monitored()` for coverage and novelty.

    The first `warm_up` rows of each table or group are not scored, and set a feedback model's state.
    """

    def score(table: Table | Iterable[Table]) -> TableScore:
        batches = [table] if isinstance(table, Table) else table
        return _score(model, predict_tables(model, batches, group, ignore_time, warm_up=warm_up))

    total = TableScore(model)
    for each in in_parallel(score, list(tables), "scoring"):
        total.merge(each)
    for marker in total.markers:
        log.warning("%s looks like no value, but is scored as a number: give --missing=%s", marker, marker)
    return total


def _score(model: Model, results: Iterator[Predicted]) -> TableScore:
    score, forecasts = TableScore(model), _Forecasts(model)
    for number, result in enumerate(results):
        table, outputs, unscored = result.table, result.outputs, result.warming
        if not number:
            score.markers = find_markers([table.head], [*numeric_inputs(model.inputs), *model.targets])
        truth = _classes(model, table) if model.labels else table.numbers(model.targets)
        novelty = outputs[:, -1] if "novelty" in model.extras else None
        if model.horizon:
            (outputs, latest), unscored = forecasts.due(result), np.zeros(len(table), bool)
        truth[unscored | np.isnan(outputs[:, 0])] = np.nan
        score.add(truth, outputs, novelty)
        if model.horizon and latest.size:
            score.add_errors("latest_value_rmse", latest - truth)
    return score


def _classes(model: Model, table: Table) -> np.ndarray:
    """Each row's place among the labels, or the place after them. 1 and 1.0 are one class."""
    places = {label: place for place, label in enumerate(model.labels)}
    are_numbers = all(map(readings, model.labels))

    def place_of(cell: str | None) -> float:
        if cell is None or (are_numbers and cell.lower() in NO_VALUE):
            return np.nan
        spellings = [cell, *(f"{value:.15g}" for value in readings(cell).values())]
        return next((places[each] for each in spellings if each in places), len(places))

    cells = table.text(model.targets[0])
    found = {cell: place_of(cell) for cell in set(cells)}
    return np.fromiter(map(found.__getitem__, cells), float, len(cells))[:, None]


class _Forecasts:
    """Keeps each sequence's latest outputs until the rows that they forecast have come."""

    def __init__(self, model: Model) -> None:
        self._steps, self._width = model.horizon, len(model.outputs)
        reads_targets = not model.labels and set(model.targets) <= set(model.inputs)
        self._targets = [model.inputs.index(name) for name in model.targets if reads_targets]
        self._sequences, self._outputs = (
            np.empty(0, np.int64),
            np.empty((0, self._width + len(self._targets))),
        )

    def due(self, result: Predicted) -> list[np.ndarray]:
        """For each row, the output that forecast it, or NaN; and the targets then, if they are inputs."""
        kept, made = len(self._sequences), np.hstack([result.outputs, result.frames[:, self._targets]])
        sequences = np.append(self._sequences, result.sequences)
        outputs = np.concatenate([self._outputs, np.where(result.warming[:, None], np.nan, made)])
        order, due = np.argsort(sequences, kind="stable"), np.full_like(outputs, np.nan)
        then, now = order[: -self._steps], order[self._steps :]
        unbroken = sequences[then] == sequences[now]
        due[now[unbroken]] = outputs[then[unbroken]]
        waiting = (sequences >= 0) & ~np.isin(sequences, result.ended)
        waiting[then[unbroken]] = False
        self._sequences, self._outputs = sequences[waiting], outputs[waiting]
        return np.hsplit(due[kept:], [self._width])
