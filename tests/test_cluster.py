"""Jobs on local threads, and on a real Dask cluster of two worker processes."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import numpy as np
import pytest
import soundfile
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose
from samples import plant

import streamrk
from streamrk.cli import main
from streamrk.io.corpus import find_recordings
from streamrk.kernels import Gaussian
from streamrk.train import memory, parallel
from streamrk.train.audio.single import fit_recordings
from streamrk.train.parallel import in_parallel, on_cluster

ROOT = Path(__file__).parents[1]


def local_cluster(workers, **options):
    # Even with no dashboard, a scheduler opens a port for HTTP.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **options)


@pytest.fixture(scope="module")
def running():
    """Two worker processes, each replaced when it dies. Dask's nanny can miss one that dies as it starts."""
    started, finished = [], threading.Event()

    def keep_one_running(address):
        options = "--no-nanny --no-dashboard --nthreads 1 --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
        command = [sys.executable, "-m", "dask", "worker", address, *options.split()]
        while not finished.is_set():
            with subprocess.Popen(
                command, cwd=ROOT, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            ) as worker:
                started.append(worker)

    with local_cluster(0) as cluster, Client(cluster.scheduler_address, set_as_default=False) as client:
        address = cluster.scheduler_address
        keepers = [threading.Thread(target=keep_one_running, args=[address], daemon=True) for _ in range(2)]
        for keeper in keepers:
            keeper.start()
        yield client
        finished.set()
        while any(keeper.is_alive() for keeper in keepers):
            for worker in started:
                worker.kill()
            time.sleep(0.05)


@pytest.fixture
def client(running):
    running.wait_for_workers(2, 60)
    return running


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel.joblib, "cpu_count", lambda: 2)


def fuse(folder, deaths):
    """A plugin that kills the first `deaths` workers to begin a third task, and notes each in `folder`."""

    class Fuse(WorkerPlugin):  # local, so that a worker need not import this file
        name, begun = "fuse", 0

        def transition(self, key, start, finish, **details):
            if finish == "executing" and key.startswith("item"):
                self.begun += 1
                for number in range(deaths if self.begun == 3 else 0):
                    with contextlib.suppress(FileExistsError):
                        (folder / f"death-{number}").touch(exist_ok=False)
                        os.kill(os.getpid(), 9)

    return Fuse()


@contextlib.contextmanager
def on_workers(client, folder, deaths=0):
    """Work on the cluster. Its workers must have done some, and `deaths` of them have died amid a task."""
    before = set(client.nthreads())
    client.register_plugin(fuse(folder, deaths))
    with on_cluster(client.scheduler.address):
        yield
    assert len(list(folder.glob("death-*"))) == len(before - set(client.nthreads())) == deaths
    assert deaths or any(client.run(lambda dask_worker: dask_worker.plugins["fuse"].begun).values())
    client.wait_for_workers(2, 60)
    client.unregister_worker_plugin("fuse")


def test_short_jobs_pass_a_long_one_and_results_keep_their_order(two_cores):
    passed = threading.Event()

    def job(number):
        if number == 10:
            passed.set()
        return number if number or passed.wait(30) else "stuck"

    assert list(in_parallel(job, range(40), "")) == list(range(40))


@pytest.mark.parametrize(
    ("job_bytes", "available", "ahead"),
    [(1, 2**40, 16), (2**28, 2**40, 4), (2**32, 2**40, 1), (2**28, 2**29, 1)],
)
def test_few_results_are_made_ahead_of_the_reader(job_bytes, available, ahead, two_cores, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: available)
    made = []
    results = in_parallel(made.append, range(100), "", job_bytes=job_bytes)
    next(results)
    time.sleep(0.1)
    assert len(made) <= ahead


def test_a_nested_call_stays_on_its_job_s_thread(two_cores):
    def job(_):
        return set(in_parallel(lambda _: threading.get_ident(), range(5), "")) == {threading.get_ident()}

    assert all(in_parallel(job, range(6), ""))


def test_an_error_in_a_job_reaches_the_caller(client):
    for address in None, client.scheduler.address:
        with on_cluster(address), pytest.raises(ValueError, match="'three'"):
            list(in_parallel(int, ["1", "2", "three"], ""))


def test_a_job_is_unpacked_once_on_each_worker(client):
    class Token:
        def __reduce__(self):
            return uuid.uuid4, ()

    token = Token()
    with on_cluster(client.scheduler.address):
        seen = set(in_parallel(lambda _: (time.sleep(0.02), os.getpid(), token)[1:], range(30), ""))
    assert len(seen) == len(dict(seen)) == 2 and os.getpid() not in dict(seen)


@pytest.mark.parametrize(
    ("kernel", "frames", "deaths"),
    [(Gaussian(0.4, 0.7), 5000, 0), (Gaussian(0.4, 0.7), 5000, 1), (None, 60, 1)],
    ids=["sums", "sums-killed", "search-killed"],
)
def test_training_gives_the_local_model(kernel, frames, deaths, client, tmp_path):
    X, y = map(list, zip(*(plant(frames, seed) for seed in range(8)), strict=True))
    estimator = streamrk.LSSVMRegressor(kernel, budget=64, effort="quick", precision="float64")
    unseen = plant(300, seed=9)[0]
    local = estimator.fit(X, y).predict(unseen)
    with on_workers(client, tmp_path, deaths):
        estimator.fit(X, y)
    assert_allclose(estimator.predict(unseen), local, atol=1e-7)


def test_the_sensor_search_gives_the_local_model_though_a_worker_is_killed(client, tmp_path):
    (x, y), unseen, estimator = plant(300), plant(300, seed=9)[0], streamrk.SensorRegressor(effort="quick")
    local = estimator.fit(x, y).predict(unseen)
    with on_workers(client, tmp_path, deaths=1):
        estimator.fit(x, y)
    assert_allclose(estimator.predict(unseen), local, atol=1e-7)


def test_a_job_outlives_all_the_workers_that_held_it(client, tmp_path):
    data = np.arange(100_000)
    with on_workers(client, tmp_path, deaths=2):
        sums = list(in_parallel(lambda n: (time.sleep(0.02), data[:n].sum())[1], range(30), ""))
    assert sums == [n * (n - 1) // 2 for n in range(30)]


def evaluated(capsys, client, *arguments):
    """The figures of `eval`, locally and on the cluster."""
    for more in [], ["--scheduler", client.scheduler.address]:
        assert main(["eval", "--json", *map(str, arguments), *more]) == 0
        yield json.loads(capsys.readouterr().out)


def test_audio_trains_and_scores_as_it_does_locally(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)  # the workers' folder is another
    random = np.random.default_rng(0)
    for number in range(4):
        tones = np.sin(np.arange(16_000) * np.repeat([0.1, 0.5], 8000))
        soundfile.write(f"{number}.wav", 0.2 * tones + random.normal(0, 0.1, 16_000), 16_000)
        Path(f"{number}.phn").write_text("0 8000 low\n8000 16000 high\n")
    recordings = find_recordings(["."])
    classifier = streamrk.LSSVMClassifier(Gaussian(0.1, 0.7), budget=32, precision="float64")
    local = fit_recordings(classifier, recordings, Path("local"))
    with on_workers(client, tmp_path):
        model = fit_recordings(classifier, recordings, Path("remote"))
    samples = soundfile.read("0.wav")[0]
    assert_allclose(model.predict(samples), local.predict(samples), atol=1e-7)
    model.save("tones.msgpack")
    here, there = evaluated(capsys, client, "tones.msgpack", ".")
    assert here == there and here["frames"] > 390


@pytest.fixture
def plant_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = streamrk.LSSVMRegressor(Gaussian(0.4, 0.7)).fit(*plant(200)).model_
    model.save("plant.msgpack")
    return model


def test_tables_score_as_they_do_locally(client, plant_model, capsys):
    names = [f"{seed}.csv" for seed in range(1, 6)]
    for seed, name in enumerate(names, 1):
        np.savetxt(
            name, np.column_stack(plant(50 * seed, seed)), delimiter=",", header="x1,x2,y", comments=""
        )
    here, there = evaluated(capsys, client, "plant.msgpack", *names)
    assert here == there and here["frames"] == 750


def test_the_manual_s_keyed_function_equals_unbroken_streams(plant_model):
    page, names = ROOT / "docs/cluster.md", {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), names)
    assert len(names["outputs"]) == 2
    for key, outputs in names["outputs"].items():
        frames = [frame for owner, frames in names["events"] if owner == key for frame in frames]
        assert_allclose(outputs, plant_model.predict(frames), atol=1e-9)


def test_an_unreachable_scheduler_is_one_line(plant_model):
    script = (
        "import sys, streamrk.cli as c, streamrk.train.parallel as p; p._PATIENCE = 0.2; sys.exit(c.main())"
    )
    Path("log.csv").write_text("x1,x2,y\n1,2,3\n")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        command = [sys.executable, "-c", script, "eval", "plant.msgpack", "log.csv", "--scheduler", address]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"streamrk: no Dask scheduler answers at {address}\n")


def test_a_scheduler_without_workers_is_refused(monkeypatch):
    monkeypatch.setattr(parallel, "_PATIENCE", 1)
    with (
        local_cluster(0) as cluster,
        pytest.raises(OSError, match="has no workers"),
        on_cluster(cluster.scheduler_address),
    ):
        pass


def test_losing_the_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr(parallel, "_PATIENCE", 2)
    with (
        local_cluster(1, processes=False, protocol="tcp://") as cluster,
        pytest.raises(OSError, match="lost the Dask scheduler"),
        on_cluster(cluster.scheduler_address),
    ):
        for _ in in_parallel(abs, range(100), ""):
            cluster.close()


@pytest.mark.parametrize("address", ["", "127.0.0.1:port"])
def test_a_malformed_address_is_named(address):
    with pytest.raises(ValueError, match=f"{address!r} is not a scheduler's address"), on_cluster(address):
        pass


def test_only_a_scheduler_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with on_cluster(None):
        assert list(in_parallel(abs, [-1, 2], "")) == [1, 2]
    with pytest.raises(ModuleNotFoundError, match=r"streamrk\[cluster\]"), on_cluster("127.0.0.1:port"):
        pass
