"""A fingerprint changes whenever behaviour may, and not otherwise."""

import sys
import threading
import types

import gymnasium
import numpy as np
import pytest

import patchjit as pj
from patchjit import domains
from patchjit.experiments.fingerprint import Opaque, fingerprint

PRELUDE = """
import dataclasses, enum, functools, math, os, pathlib, random, time, typing
import numba, numpy as np, pandas as pd, scipy.special
"""


def defined(source, **names):
    """The ``f`` of some source code, as a notebook would define it."""
    scope = {"__name__": "__main__", **names}
    exec(PRELUDE + source, scope)
    return scope["f"]


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda s: s + {}",
        "def f(s, k={}): return s + k",
        "def f(s, *, k={}): return s + k",
        "K = {}\ndef f(s): return s + K",
        "K = {}\ndef f(s): return [(lambda: K)() for _ in s]",
        "K = np.array([{}])\ndef g(s): return K[s]\ndef f(s): return f(s - 1) if s else g(s)",
        "K = np.zeros(({}, 0))\ndef f(s): return len(K)",
        "f = (lambda k: lambda s: s + k)({})",
        "f = functools.partial(np.add, {})",
        "@functools.wraps(np.sum)\ndef f(s): return {}",
        "@functools.cache\ndef f(s): return {}",
        "@np.vectorize\ndef f(s): return {}",
        "K = {}\n@numba.njit\ndef f(s): return K",
        "def f(s): return f.k\nf.k = {}",
        "f = lambda s: scipy.special.expit(math.log(s, {}))",
        "K = {{'a', 'b', {}}}\nf = lambda s: s in K",
        "K = pd.DataFrame({{'a': ['x'], 'b': [{}]}})\nf = lambda s: K.b[s]",
        "class A:\n def g(s): return {}\nclass B(A):\n def h(s): return super().g()\nf = B().h",
        "class A:\n @property\n def k(self): return {}\nf = A()",
        "class A:\n __slots__ = ('k',)\nf = A()\nf.k = {}",
        "@dataclasses.dataclass(frozen=True)\nclass A:\n k: int\nf = A({})",
        "class A(typing.NamedTuple):\n k: int\nf = A({})",
        "class A(enum.Enum):\n K = {}\nf = lambda s: A.K.value",
        "f = np.random.default_rng({}).random",
    ],
)
def test_the_same_source_agrees_and_any_edit_differs(source):
    first, again, edited = (fingerprint(defined(source.format(k))) for k in (1, 1, 2))
    assert first == again != edited


def test_what_a_function_does_not_use_does_not_count():
    module = types.ModuleType("settings")
    module.used, module.unused = 1, threading.Lock()
    f = defined("f = lambda s: settings.used", settings=module, other=threading.Lock())
    before = fingerprint(f)
    module.unused = None
    assert fingerprint(f) == before
    module.used = 2
    assert fingerprint(f) != before


def test_a_module_passed_whole_counts_whole():
    module = types.ModuleType("settings")
    f = defined("f = lambda name: getattr(settings, name)", settings=module)
    before = fingerprint(f)
    module.anything = 1
    assert fingerprint(f) != before


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda s: open('q.txt').read()",
        "f = lambda s: np.load('q.npy')[s]",
        "f = lambda s: pd.read_csv('q.csv')",
        "f = lambda s: os.environ['K']",
        "f = lambda s: time.time()",
        "K = 1\nf = functools.cache(lambda s: K)\nf(0)\nK = 2",
        "f = lambda s: random.random()",
        "f = lambda s: eval('K')",
        "f = lambda s: globals()['K']",
        "K = pathlib.Path('q.txt')\nf = lambda s: K.read_text()",
        "K = os.environ\nf = lambda s: K['K']",
        "K = (k for k in range(3))\nf = lambda s: next(K)",
        "def f(s):\n import settings\n return settings.K",
        "def f(s):\n from numpy import loadtxt\n return loadtxt('q.txt')",
        "import datetime\nf = lambda s: datetime.date.today()",
    ],
)
def test_what_reaches_outside_is_opaque(source):
    with pytest.raises(Opaque):
        fingerprint(defined(source))


@pytest.mark.parametrize("change", ["PAY = np.zeros(1)", "PAY[0] = 2"])
def test_a_step_compiled_before_its_global_changed_is_opaque(change):
    step = defined("PAY = np.ones(1)\ndef f(state, action): return [(1.0, 0, PAY[0], True)]")
    world = pj.Simulator(step, n_states=1, n_actions=1, start={0: 1.0}, discount=0.5)
    before = fingerprint(world)
    world.compiled()
    assert fingerprint(world) == before
    exec(change, step.__globals__)
    with pytest.raises(Opaque, match="global of f has changed"):
        fingerprint(world)


def test_using_a_problem_does_not_change_its_fingerprint():
    problem = domains.modified_taxi(seed=1)
    before = fingerprint(problem)
    pj.learn(problem, pj.Patching(), steps=100)
    assert fingerprint(problem) == before == fingerprint(domains.modified_taxi(seed=1))
    assert before != fingerprint(domains.modified_taxi(seed=2))


def test_an_environment_counts_with_its_options_and_wrappers():
    def lake(**options):
        return fingerprint(gymnasium.make("FrozenLake-v1", **options))

    assert lake() == lake()
    assert len({lake(), lake(is_slippery=False), lake(max_episode_steps=7)}) == 3


def test_values_that_only_look_alike_differ():
    ones = np.ones(2)
    values = [1, 1.0, True, "1", (1,), [1], {1}, {1: 1}, ((1,), 1), (1, (1,)), sys.maxsize]
    values += [ones, ones[None], ones.view(np.int64), np.float32(1), np.ma.array(ones, mask=[0, 1])]
    assert len(set(map(fingerprint, values))) == len(values)
