"""The one decoder of stored records."""

import io
from dataclasses import dataclass

import msgspec
import numpy as np
import pytest

from fedelm.arrays import Array
from fedelm.formats.codec import seal
from fedelm.formats.migrations import MIGRATIONS, changed
from fedelm.formats.record import VERSION, NewerError, dumps, loads


@dataclass
class Inner:
    values: Array
    count: int = 0


@dataclass
class Outer:
    parts: tuple[Inner, ...] = ()
    named: dict[str, Inner | None] | None = None


def test_a_record_comes_back_whole_and_no_flipped_bit_goes_unseen():
    data = dumps(Outer((Inner(np.arange(3), 7),), {"a": Inner(np.eye(2)), "b": None}))
    assert dumps(loads(data, Outer)) == data
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises((ValueError, NewerError)):
            loads(bytes(flipped), Outer)


def test_a_migration_reaches_each_record_of_its_class_in_earlier_versions(monkeypatch):
    monkeypatch.setitem(MIGRATIONS, "Inner", changed({"old": "values"}, {"count": 5}, dropped="spare"))
    inner = {"old": np.ones(2), "spare": 1}
    found = loads(seal(VERSION - 1, {"parts": [inner], "named": {"a": inner | {"count": 2}}}), Outer)
    assert (found.parts[0].count, found.named["a"].count, found.parts[0].values.sum()) == (5, 2, 2)


def test_an_unknown_field_is_refused_at_any_depth():
    with pytest.raises(NewerError, match="'extra'"):
        loads(seal(2, {"named": {"a": {"values": np.ones(1), "extra": 1}}}), Outer)


@pytest.mark.parametrize(
    "array", [np.arange(6).reshape(2, 3), np.eye(3)[:2].T, np.zeros((0, 2)), np.array([None])]
)
def test_version_1_holds_arrays_in_numpys_format_but_no_pickle(array):
    np.save(file := io.BytesIO(), array)
    data = msgspec.msgpack.encode((1, {"values": file.getvalue()}))
    if array.dtype == object:
        with pytest.raises(ValueError, match="damaged"):
            loads(data, Inner)
    else:
        np.testing.assert_array_equal(loads(data, Inner).values, array, strict=True)
