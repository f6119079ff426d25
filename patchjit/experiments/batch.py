"""``sweep``: every method on every problem with every seed."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import numbers
import queue
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from patchjit.checks import positive_number, whole_number
from patchjit.experiments.cluster import Cluster
from patchjit.experiments.measure import Budget, learns, measure
from patchjit.experiments.rows import Columns, RunName, long_table
from patchjit.experiments.sources import Digest, Instance, instances, named_methods, named_problems
from patchjit.experiments.store import Store
from patchjit.formats.files import FilePath
from patchjit.kernel.threads import usable_cores
from patchjit.progress import Progress, supervised

if TYPE_CHECKING:
    import pandas as pd

MAX_RUNS = 1_000_000
_SHOWN_FAILURES = 5


class SweepWarning(UserWarning):
    """Some runs failed, could not be stored, or cannot be reused."""


class _Job(NamedTuple):
    name: RunName
    place: int
    instance: Instance
    recipe: str | None  # of the function that makes the problem
    method: Any
    method_digest: Digest
    budget: Budget


class _Outcome(NamedTuple):
    name: RunName
    rows: Columns | None = None
    reused: bool = False
    error: BaseException | None = None
    notes: tuple[str, ...] = ()


def sweep(
    problems: Any,
    methods: Any = None,
    *,
    seeds: int | Iterable[int] = 1,
    steps: int | Mapping[Hashable, int] = 100_000,
    score_every: int | None = None,
    tol: float | None = None,
    max_backups: int | None = None,
    out: FilePath | None = None,
    workers: Any = None,
    client: Any = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Run problems x methods x seeds, and return a row for each score or round of each run.

    ``problems`` and ``methods`` are dicts by name, lists, or just one. A problem is a ``Problem``,
    an ``MDP``, or a function from a seed to either. A method is a learner, a solver, or None for
    the default. ``seeds`` is a count or the seeds themselves. ``steps``, which may be a dict by
    method, and ``score_every`` are for learners; ``tol`` and ``max_backups`` are for solvers.

    Runs share ``workers`` threads, by default one a core, or go to a Dask ``client``. Times apart,
    the results are the same either way. Each finished run is kept in the folder ``out``, and
    reused only for the same problem, method, seed and budget, down to the code of their functions.

    A run that fails has no rows, and is named in a warning and in ``attrs["failures"]``. If every
    run fails, the first error is raised. ``attrs["reused"]`` counts the runs read from ``out``.

    >>> methods = {"unbounded": pj.Patching(), "bounded": pj.Patching(policy_bound=True)}
    >>> results = pj.sweep(domains.coordination(), methods, seeds=3, steps=2000, out="runs")
    >>> results.groupby("method").expected.last().round(2).to_dict()
    {'bounded': 94.4, 'unbounded': 94.4}
    """
    problems, methods, seeds = named_problems(problems), named_methods(methods), _seeds(seeds)
    count = len(problems) * len(methods) * len(seeds)
    if not 0 < count <= MAX_RUNS:
        raise ValueError(f"a sweep must have from 1 to {MAX_RUNS:,} runs, not {count:,}")
    budgets = _budgets(methods, steps, score_every, tol, max_backups)
    if client is None and hasattr(workers, "submit"):
        client, workers = workers, None
    cluster = None if client is None else Cluster(client)
    if workers is None:
        workers = cluster.in_flight if cluster else usable_cores()
    workers = min(whole_number("workers", workers, 1), count)
    store = None if out is None else Store(out)
    if store:
        store.folder.mkdir(parents=True, exist_ok=True)

    local = functools.partial(measure, threads=max(usable_cores() // workers, 1))
    work = functools.partial(_complete, cluster.measure if cluster else local, store)
    jobs = _jobs(problems, methods, seeds, budgets, keyed=store is not None)
    with (
        contextlib.closing(cluster) if cluster else contextlib.nullcontext(),
        Progress("Sweeping", count, " runs", progress) as bar,
    ):
        finished = _in_threads(work, jobs, count, workers, bar)
    names = itertools.starmap(RunName, itertools.product(problems, methods, seeds))
    return _report([finished[name] for name in names])


def _seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, numbers.Number):
        seeds = range(whole_number("seeds", seeds, 1))
    listed = [whole_number("a seed", seed, 0) for seed in itertools.islice(seeds, MAX_RUNS + 1)]
    if len(set(listed)) < len(listed):
        raise ValueError("a seed is listed twice")
    return listed


def _budgets(methods: Any, steps: Any, every: Any, tol: Any, backups: Any) -> dict[Any, Budget]:
    if not isinstance(steps, Mapping):
        steps = dict.fromkeys(methods, steps)
    if steps.keys() != methods.keys():
        raise ValueError(f"steps must name the methods {list(methods)}, not {list(steps)}")
    others = (
        None if every is None else whole_number("score_every", every, 1),
        None if tol is None else positive_number("tol", tol),
        None if backups is None else whole_number("max_backups", backups, 0),
    )
    return {name: Budget(whole_number("steps", steps[name], 0), *others) for name in methods}


def _jobs(problems: Any, methods: Any, seeds: Any, budgets: Any, *, keyed: bool) -> Iterator[_Job]:
    """Methods change fastest, so that a problem made for one seed is soon let go."""
    digests = {name: Digest(method if keyed else None) for name, method in methods.items()}
    sources = {name: instances(source, keyed) for name, source in problems.items()}

    def jobs() -> Iterator[_Job]:
        for row, (problem, (instance_for, recipe)) in enumerate(sources.items()):
            for seed in seeds:
                instance = instance_for(seed)
                for place, (name, method) in enumerate(methods.items(), row * len(methods)):
                    run = RunName(problem, name, seed)
                    yield _Job(run, place, instance, recipe, method, digests[name], budgets[name])

    return jobs()


def _complete(run: Callable[..., Columns], store: Store | None, job: _Job) -> _Outcome:
    name = job.name
    shared, digest = job.instance.get()
    if store is None:
        return _Outcome(name, run(shared, job.method, name.seed, job.budget))
    notes = [
        f"{kind} {own!r} will be run again each time, as {found.doubt}"
        for kind, own, found in (
            ("problem", name[0], digest),
            ("method", name[1], job.method_digest),
        )
        if found.doubt
    ]
    spent = job.budget[:2] if learns(shared.problem, job.method) else job.budget[2:]
    key = _joined(digest.value, job.method_digest.value, spent, name.seed)
    recipe = _joined(job.recipe or digest.value, job.method_digest.value, spent)
    stored = store.read(key)
    rows = stored or run(shared, job.method, name.seed, job.budget)
    try:
        if stored is None:
            store.write(key, rows)
        store.enter(name, job.place, recipe, key)
    except OSError as error:
        notes.append(f"some runs are returned but not stored in {store.folder}: {error.strerror}")
    return _Outcome(name, rows, reused=stored is not None, notes=tuple(notes))


def _joined(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _in_threads(
    work: Callable[[_Job], _Outcome], jobs: Iterator[_Job], count: int, workers: int, bar: Progress
) -> dict[RunName, _Outcome]:
    """The calling thread only waits, so Ctrl-C is prompt; the others stop between kernel calls."""
    done: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
    stop, lock = threading.Event(), threading.Lock()

    def serve() -> None:
        with supervised(stop):
            while not stop.is_set():
                with lock:
                    job = next(jobs, None)
                if job is None:
                    return
                try:
                    done.put(work(job))
                except BaseException as error:
                    done.put(_Outcome(job.name, error=error))

    finished: dict[RunName, _Outcome] = {}
    try:
        for _ in range(workers):
            threading.Thread(target=serve, name="patchjit-sweep").start()
        while len(finished) < count:
            with contextlib.suppress(queue.Empty):
                outcome = done.get(timeout=0.2)
                if isinstance(outcome.error, KeyboardInterrupt | SystemExit):
                    raise outcome.error
                finished[outcome.name] = outcome
            bar.update(len(finished))
    finally:
        stop.set()
    return finished


def _report(outcomes: list[_Outcome]) -> pd.DataFrame:
    failed = {own.name: own.error for own in outcomes if own.error is not None}
    failures = [
        name._asdict() | {"error": f"{type(error).__name__}: {error}"}
        for name, error in failed.items()
    ]
    if len(failed) == len(outcomes):
        name, error = next(iter(failed.items()))
        error.add_note(f"Every run of the sweep failed. This is the first: {name}")
        raise error
    notes = list(dict.fromkeys(note for own in outcomes for note in own.notes))
    if failures:
        lines = [
            "problem {problem!r}, method {method!r}, seed {seed}: {error}".format_map(failure)
            for failure in failures[:_SHOWN_FAILURES]
        ]
        notes.append("\n  ".join([f"{len(failures)} of {len(outcomes)} runs failed:", *lines]))
    for note in notes:
        warnings.warn(note, SweepWarning, stacklevel=3)
    results = long_table({own.name: own.rows for own in outcomes if own.rows})
    results.attrs = {"reused": sum(own.reused for own in outcomes), "failures": failures}
    return results
