import functools
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from river import checks, evaluate, metrics, preprocessing
from samples import model_named, plant
from test_online import followed, good_model, noisy_plant, rms

import streamrk
from streamrk.kernels import Gaussian
from streamrk.river import Classifier, Regressor
from streamrk.river.timeline import Timeline
from streamrk.train.online.tuning import Tuning

ROOT = Path(__file__).parents[1]


def dicts(x):
    return [{"x1": first, "x2": second} for first, second in x.tolist()]


def prequential(model, rows, y, delay=0):
    outputs = []
    for at, row in enumerate(rows):
        outputs.append(model.predict_one(row))
        if at >= delay:
            model.learn_one(rows[at - delay], y[at - delay])
    return np.array(outputs)


@functools.cache
def good_classifier():
    x, y = plant(1000)
    return streamrk.LSSVMClassifier(Gaussian(0.5), budget=128).fit(x, (y > 0).astype(int)).model_


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_river_s_checks_pass(kind):
    assert not kind()._unit_test_skips()
    checks.check_estimator(kind())


def test_each_prediction_is_one_step_even_on_identical_rows(tmp_path):
    good_model().save(tmp_path / "m.msgpack")
    x, model = np.repeat(plant(20)[0], 3, axis=0), Regressor(tmp_path / "m.msgpack")
    assert np.allclose([model.predict_one(row) for row in dicts(x)], good_model().predict(x)[:, 0])


def test_learning_alone_takes_the_step():
    x, y = noisy_plant(60, 1)
    model, learner = Regressor(good_model()), streamrk.OnlineLearner(good_model())
    for at, row in enumerate(dicts(x[:-1])):
        labelled = not 30 <= at < 40
        model.learn_one(row, y[at] + 1) if labelled else model.predict_one(row)
        learner.step(x[at])
        learner.learn(y[at] + 1 if labelled else None)
    assert model.predict_one(dicts(x)[-1]) == pytest.approx(learner.step(x[-1])[0])


@pytest.mark.parametrize("delay", [None, 1, 4])
@pytest.mark.parametrize("repeats", [1, 7])
def test_progressive_validation_gives_each_truth_to_its_row(delay, repeats):
    x = np.repeat(plant(280 // repeats)[0], repeats, axis=0)
    y = 2 * good_model().predict(x)[:, 0] + np.sin(np.arange(280))
    outputs = followed(streamrk.OnlineLearner(good_model()), x, y, (delay or 1) - 1)
    rows = zip(dicts(x), y, strict=True)
    score = evaluate.progressive_val_score(rows, Regressor(good_model()), metrics.RMSE(), delay=delay)
    assert score.get() == pytest.approx(rms(outputs - y))


SCHEDULES = {  # the rows whose truths come after each row
    "at once": lambda at: [at],
    "late": lambda at: [at - 25] * (at >= 25),
    "occasional": lambda at: [at] * (at % 10 == 9),
    "late and occasional": lambda at: [at - 3] * (at % 7 == 6),
    "after a stretch": lambda at: [at] * (at % 300 < 150),
    "late after a stretch": lambda at: [at - 2] * (at % 300 >= 100),
    "in batches": lambda at: range(at - 19, at + 1) if at % 20 == 19 else [],
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("signal", ["noise", "scaled", "binary", "steps"])
def test_truths_find_their_rows(schedule, signal):
    random, timeline, scaler = np.random.default_rng(0), Timeline(), preprocessing.StandardScaler()
    values = random.normal(5, 2, 900)
    values = {"binary": values > 5, "steps": np.repeat(values, 13)[:900]}.get(signal, values)
    rows = [{"u": float(value)} for value in values]
    seen, wrong = scaler.transform_one if signal == "scaled" else dict, []
    for at, row in enumerate(rows):
        timeline.add(seen(row))
        for number in SCHEDULES[schedule](at):
            scaler.learn_one(rows[number])
            found = timeline.find(seen(rows[number]))
            wrong.append(found != number)
            if found is not None:
                timeline.answer(found)
    # Equal rows, or a scaler that has hardly begun, leave the first truths in doubt.
    assert np.flatnonzero(wrong).max(initial=-1) < (0 if signal == "noise" else 40), np.flatnonzero(wrong)


@pytest.mark.parametrize("delay", [1, 4, 30])
def test_a_pipeline_with_a_scaler_takes_one_step_a_row(delay):
    (x, y), model = plant(200), preprocessing.StandardScaler() | Regressor()
    evaluate.progressive_val_score(zip(dicts(x), y, strict=True), model, metrics.MAE(), delay=delay)
    assert model["Regressor"]._learner._history.examples(1000, 0).targets[:, 0].tolist() == y.tolist()


def test_truths_may_come_in_any_order():
    timeline, random = Timeline(), np.random.default_rng(0)
    rows = dicts(plant(50)[0])
    for row in rows:
        timeline.add(row)
    for number in random.permutation(50):
        assert timeline.find(rows[number]) == number
        timeline.answer(number)
    assert timeline.find(rows[0]) is None


def test_it_learns_from_nothing_behind_a_scaler_with_late_truths():
    x, y = noisy_plant(1000, 1)
    model = preprocessing.StandardScaler() | Regressor()
    errors = prequential(model, dicts(100 * x + 7), y, delay=5) - y
    assert model["Regressor"]._timeline.rows == 1000
    assert rms(errors[700:]) < 0.22 * y.std()  # a linear model is left with 0.35


def test_it_learns_from_a_history_survives_an_outlier_and_runs_on_without_truths(tmp_path):
    (x, y), model = noisy_plant(900, 2), Regressor()
    rows = dicts(x)
    for at in range(600):
        model.learn_one(rows[at], 1e9 if at == 300 else y[at])
    copy = pickle.loads(pickle.dumps(model))
    model.save(tmp_path / "m.msgpack")
    outputs = np.array([model.predict_one(row) for row in rows[600:]])
    assert rms(outputs - y[600:]) < 0.2 * y.std()
    assert outputs.tolist() == [copy.predict_one(dict(reversed(row.items()))) for row in rows[600:]]
    assert np.allclose(streamrk.load(tmp_path / "m.msgpack").predict(x)[620:, 0], outputs[20:])
    assert model.clone().predict_one(rows[0]) == 0.0


def test_a_search_is_spread_over_many_rows_and_survives_a_pickle(monkeypatch):
    (x, y), model, rows_of_trials = noisy_plant(290, 2), Regressor(), []
    rows, error = dicts(x), Tuning._error
    prequential(model, rows[:285], y)
    assert model._learner._tuning and not model.to_model().cells
    copy = pickle.loads(pickle.dumps(model))
    monkeypatch.setattr(
        Tuning, "_error", lambda *given: rows_of_trials.append(model._timeline.rows) or error(*given)
    )
    outputs = prequential(model, rows[:40], y)
    assert len(set(rows_of_trials)) == len(rows_of_trials) > 10 and model.to_model().cells
    assert outputs.tolist() == prequential(copy, rows[:40], y).tolist()


def test_a_plant_that_starts_after_a_long_rest_is_learned_soon():
    x, y = (np.concatenate([np.zeros((7000, *each.shape[1:])), each]) for each in noisy_plant(800, 3))
    assert rms((prequential(Regressor(), dicts(x), y) - y)[-200:]) < 0.25 * y[7000:].std()


@pytest.mark.filterwarnings("ignore:the model's input")
@pytest.mark.parametrize(("kind", "model"), [(Regressor, good_model), (Classifier, good_classifier)])
def test_river_s_checks_pass_from_a_model_s_file(kind, model, tmp_path):
    model().save(tmp_path / "m.msgpack")
    checks.check_estimator(kind(str(tmp_path / "m.msgpack")))


def test_the_latest_errors_help_while_truths_come_at_once():
    x = plant(230)[0]
    y = x[:, 0] + 0.3 * np.sin(np.arange(230) / 2)
    assert rms((prequential(Regressor(), dicts(x), y) - y)[180:]) < 0.12


def test_features_may_be_missing_new_or_no_numbers():
    x, model = plant(200)[0], Regressor()
    rows = [
        {"x1": str(row["x1"]), "note": "fine"} | (row if at > 5 else {}) for at, row in enumerate(dicts(x))
    ]
    with pytest.warns(UserWarning, match="'note' is ignored"):
        assert rms((prequential(model, rows, x[:, 1]) - x[:, 1])[150:]) < 0.1
    assert model.to_model().inputs == ("x1", "x2")

    given, held = Regressor(good_model()), np.array([[0.5, 0], [0.5, 0.2], [0.5, 0.2], [0.1, 0.2]])
    with pytest.warns(UserWarning, match="'x2' has had no value"):
        outputs = [given.predict_one({"X1": 0.5, "other": "text"})]
    outputs += [given.predict_one(row) for row in ({"x1": None, "x2": 0.2}, {}, {0: 0.1, 1: np.nan})]
    assert np.allclose(outputs, good_model().predict(held)[:, 0])


def test_a_class_and_its_probabilities_are_one_step():
    x, model = np.repeat(plant(10)[0], 2, axis=0), Classifier(good_classifier())
    for row, expected in zip(dicts(x), good_classifier().predict(x), strict=True):
        assert model.predict_one(row) == expected.argmax()
        assert model.predict_proba_one(row) == pytest.approx(dict(enumerate(expected)))


@pytest.mark.parametrize("is_given", [False, True])
def test_a_new_class_is_learned(is_given):
    (x, y), model = plant(1000, 1), Classifier(good_classifier() if is_given else None)
    labels = ["high" if value > 0.6 and at > 100 else int(value > 0) for at, value in enumerate(y)]
    pairs = zip(dicts(x), labels, strict=True)
    steps = evaluate.iter_progressive_val_score(pairs, model, metrics.Accuracy(), delay=3)
    assert list(steps)[-1]["Accuracy"].get() > 0.75
    assert model.predict_proba_one({}).keys() == {0, 1, "high"}


def test_refusals_name_their_cause():
    late, rows = Regressor(good_model(), max_delay=2), dicts(plant(5)[0])
    for row in rows:
        late.predict_one(row)
    for call, cause in [
        (lambda: late.learn_one(rows[0], 1.0), "4 rows late, and max_delay is 2"),
        (lambda: late.learn_one(rows[4], "high"), "use a Classifier"),
        (lambda: late.learn_one(rows[4], np.inf), "y must lie within"),
        (lambda: late.predict_one({"x1": np.inf}), "'x1' must lie within"),
        (lambda: Regressor(good_classifier()), "use streamrk.river.Classifier"),
        (lambda: Regressor(model_named("feedback")), "one target"),
        (lambda: Classifier(model_named("lssvm-budgeted-delayed")), "looks ahead"),
        (lambda: Regressor().to_model(), "no model yet"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert late._timeline.rows == 5


def test_the_benchmark_runs(tmp_path):
    (folder := tmp_path / "wiener_hammerstein").mkdir()
    for seed, name in enumerate(["train.csv", "test.csv"]):
        x, y = plant(300, seed)
        np.savetxt(folder / name, np.column_stack([x[:, 0], y]), delimiter=",", header="u,y", comments="")
    command = [sys.executable, "-m", "tools.online", str(tmp_path), "--toy"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert len(re.findall(r"\| (?:streamrk|AMF) \| [\d.]+ \| [\d.]+ \| \d+ \|", report)) == 4
