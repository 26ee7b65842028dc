"""Independent jobs, on all cores or on a Dask cluster."""

import contextlib
import functools
import io
import itertools
import operator
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

from streamrk.train import memory
from streamrk.train.progress import track

Runner = Callable[[Callable[[Any], Any], Sequence[Any], int], Iterator[Any]]  # job, items, room for results

_MOST_THREADS = 8
_AHEAD = 8  # results for each thread that may be made before they are read
_ROOM = 1 << 30  # bytes of such results and of running jobs, in one process
_PATIENCE = 10  # seconds to wait for a scheduler, and for its first worker

_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)


def in_parallel[Item, Result](
    job: Callable[[Item], Result], items: Sequence[Item], description: str, *, job_bytes: int = 1
) -> Iterator[Result]:
    """Results in order. Only a few are made ahead of the reader, so memory stays level.

    Jobs that each hold about `job_bytes`, or return that much, run fewer at a time. A call from inside a job
    runs on that job's thread. On a cluster, the job, the items and the results are pickled.
    """
    run = _runner.get() or _on_threads
    room = max(1, min(_ROOM, memory.available_bytes() // 2) // job_bytes)
    return iter(track(run(job, items, room), description, len(items)))


@contextlib.contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Inside this block, `in_parallel` uses the Dask scheduler at `address`. With None, nothing changes."""
    if address is None:
        yield
        return
    with _connected(address) as client, _running_by(functools.partial(_on_workers, client, address)):
        yield


@contextlib.contextmanager
def _running_by(runner: Runner) -> Iterator[None]:
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def _in_turn[Item, Result](
    job: Callable[[Item], Result], items: Sequence[Item], room: int
) -> Iterator[Result]:
    return map(job, items)


def _alone[Item, Result](job: Callable[[Item], Result], item: Item) -> Result:
    """The other cores have jobs of their own, so this one starts no more."""
    with _running_by(_in_turn):
        return job(item)


def _in_order[Item](submit: Callable[[Item], Any], items: Iterable[Item], ahead: int) -> Iterator[Any]:
    """The results of futures, with `ahead` of them in flight."""
    futures = map(submit, items)
    waiting = deque(itertools.islice(futures, ahead))
    try:
        while waiting:
            yield waiting[0].result()
            waiting.popleft()
            waiting.extend(itertools.islice(futures, 1))
    finally:
        for future in reversed(waiting):
            future.cancel()


def _on_threads[Item, Result](
    job: Callable[[Item], Result], items: Sequence[Item], room: int
) -> Iterator[Result]:
    """The engine, the FFT and BLAS release the GIL, so threads are enough."""
    cores = min(joblib.cpu_count(), _MOST_THREADS)
    threads = min(cores, len(items), room)
    if threads <= 1:
        yield from map(job, items)
        return
    # Cores that get no job are left to BLAS, as far as the caller allows it threads.
    blas = ThreadpoolController().select(user_api="blas")
    spare = min([cores // threads, *(each["num_threads"] for each in blas.info())])
    with blas.limit(limits=spare), ThreadPoolExecutor(threads) as pool:
        yield from _in_order(lambda item: pool.submit(_alone, job, item), items, min(_AHEAD * threads, room))


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        import dask
        from distributed import Client
    except ImportError as error:
        raise ModuleNotFoundError('a scheduler needs Dask: pip install "streamrk[cluster]"') from error
    # Made in two steps, as a client that fails to connect must be closed too, or it complains at exit.
    with contextlib.closing(Client.__new__(Client)) as client:
        try:
            Client.__init__(client, address, timeout=_PATIENCE, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{address!r} is not a scheduler's address, such as tcp://HOST:8786") from error
        except OSError as error:
            raise ConnectionError(f"no Dask scheduler answers at {address}") from error
        try:
            client.wait_for_workers(1, _PATIENCE)
        except TimeoutError as error:
            raise ConnectionError(f"the Dask scheduler at {address} has no workers") from error
        # Jobs hold training data on purpose, so Dask's advice against that is no news.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            yield client


def _on_workers[Item, Result](
    client: Any, address: str, job: Callable[[Item], Result], items: Sequence[Item], room: int
) -> Iterator[Result]:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    def submit(name: str, *call: Any, **placement: Any) -> Any:
        return client.submit(*call, key=f"{name}-{uuid.uuid4().hex}", **placement)

    try:
        threads = client.nthreads()
        # Scattered data dies with its worker. The scheduler keeps a task, and can run it again.
        parcel = submit("job", pickle.loads, pickle.dumps(_Parcel(_pickled(job))))
        # Dask runs a task where its inputs are, so every worker fetches the job first.
        client.gather(
            [submit("fetch", id, parcel, workers=[each], allow_other_workers=True) for each in threads]
        )
        ahead = max(1, sum(min(_AHEAD * count, room) for count in threads.values()))
        yield from _in_order(lambda item: submit("item", operator.call, parcel, _pickled(item)), items, ahead)
    except KilledWorker as error:
        raise OSError(f"one job ended several workers of {address}: do they have enough memory?") from error
    except (CancelledError, CommClosedError) as error:
        raise ConnectionError(f"lost the Dask scheduler at {address}") from error


class _Parcel:
    """A job that travels as bytes, and is unpacked once on each worker."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self._data,)

    def __sizeof__(self) -> int:
        return len(self._data)

    @functools.cached_property
    def _job(self) -> Callable[[Any], Any]:
        return pickle.loads(self._data)

    def __call__(self, item: bytes) -> Any:
        return _alone(self._job, pickle.loads(item))


def _pickled(value: object) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            # A worker has a working folder of its own.
            return (
                (Path, (str(part.absolute()),)) if isinstance(part, Path) else super().reducer_override(part)
            )

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()
