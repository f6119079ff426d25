import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from patchjit.kernel import kernel
from patchjit.structures import heap, random, table

pytestmark = pytest.mark.bounds

KEYS = (
    st.integers(0, 40)
    | st.integers(0, 40).map(lambda key: key << 57)
    | st.integers(-(2**63), 2**63 - 1)
)


@kernel
def toggle(hashed, key):
    entry = table.find(hashed, key)
    if entry == table.MISSING:
        return table.add(hashed, key)
    table.discard(hashed, entry)
    return table.MISSING


@kernel
def find(hashed, key):
    return table.find(hashed, key)


@given(st.lists(KEYS, max_size=200))
def test_table_is_a_dict_with_stable_entries(keys):
    hashed, expected = table.new_table(1, np.int64), {}
    for key in keys:
        hashed = table.with_room(hashed, 1)
        entry = toggle(hashed, key)
        if expected.pop(key, None) is None:
            expected[key], hashed.rows[entry] = entry, key
    assert {key: find(hashed, key) for key in keys} == {
        k: expected.get(k, table.MISSING) for k in keys
    }
    assert sorted(table.live_entries(hashed)) == sorted(expected.values())
    assert all(hashed.rows[entry] == hashed.keys[entry] == key for key, entry in expected.items())


def test_a_full_table_does_not_decay():
    """At its highest load, after much churn, it holds exactly its keys: no tombstones."""
    keys = np.random.default_rng(0).integers(2**62, size=(6, 2**14)).tolist()
    hashed = table.new_table(2**14, np.int8)
    for old, new in zip([[None] * 2**14, *keys], keys, strict=False):
        for leaving, arriving in zip(old, new, strict=True):
            assert leaving is None or toggle(hashed, leaving) == table.MISSING
            toggle(hashed, arriving)
    assert sorted(hashed.slots["key"][hashed.slots["entry"] >= 0]) == sorted(keys[-1])
    with pytest.raises(MemoryError):
        toggle(hashed, -5)


@kernel
def change(queue, kind, item, priority, rank):
    if kind == 0:
        heap.push(queue, item, priority, rank)
    elif kind == 1:
        heap.increase(queue, item, priority)
    elif kind == 2:
        heap.remove(queue, item)
    else:
        return heap.pop(queue)
    return item


STEP = st.tuples(st.sampled_from([0, 0, 0, 1, 2, 3]), st.integers(0, 119), st.integers(-5, 5))


@given(st.lists(st.integers(-5, 5), max_size=120), st.lists(STEP, max_size=100))
def test_heap_is_a_sorted_list(first, steps):
    queue, expected = heap.new_heap(1), {}
    for rank, (kind, item, priority) in enumerate(
        [(0, *both) for both in enumerate(first)] + steps
    ):
        queue = heap.with_capacity(queue, item + 1)
        if kind == 0:
            expected[item] = (priority, rank)
        elif item not in expected:
            continue
        elif kind == 1:
            priority = expected[item][0] + abs(priority)
            expected[item] = (priority, expected[item][1])
        else:
            item = item if kind == 2 else max(expected, key=expected.get)
            del expected[item]
        assert change(queue, kind, item, float(priority), rank) == item
    order = [change(queue, 3, 0, 0.0, 0) for _ in range(queue.count[0])]
    assert order == sorted(expected, key=expected.get, reverse=True)


@kernel
def draw(generator, totals, out):
    for row in range(len(out)):
        out[row, 0], out[row, 1] = random.uniform(generator), random.below(generator, 7)
        out[row, 2] = random.weighted(generator, totals)


def draws(*seed):
    out = np.empty((20_000, 3))
    draw(random.new_generator(*seed), np.array([0.0, 1.0, 1.0, 4.0]), out)
    return out


def test_generator_is_uniform_seeded_and_split_into_streams():
    out = draws(1)
    assert stats.kstest(out[:, 0], "uniform").pvalue > 0.01
    assert stats.chisquare(np.bincount(out[:, 1].astype(int))).pvalue > 0.01
    assert np.bincount(out[:, 2].astype(int)) / len(out) == pytest.approx(
        [0, 0.25, 0, 0.75], abs=0.01
    )
    assert (draws(1) == out).all()
    for other in (draws(2), draws(1, 1)):
        assert abs(np.corrcoef(out[:, 0], other[:, 0])[0, 1]) < 0.03
