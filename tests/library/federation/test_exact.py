from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedelm.errors import RunError
from fedelm.federation.protocol.exact import NARROW, WIDE
from fedelm.options import MAX_SITES


def total(form, values):
    sent = [form.pack(form.carried(form.encode(np.array([value]), "x"))) for value in values]
    return form.decode(np.sum([form.unpack(data) for data in sent], axis=0, dtype=np.int64))[0]


def sized(least, most):
    return st.floats(least, most) | st.floats(-most, -least) | st.just(0.0)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(sized(1e-6, 1e13), min_size=1, max_size=9), st.lists(sized(1e-60, 1e72), min_size=1, max_size=9)
)
def test_a_total_is_the_exact_sum_in_any_order(narrow, wide):
    for form, values in ((NARROW, narrow), (WIDE, wide)):
        assert total(form, values) == total(form, values[::-1])
        assert total(form, values) == pytest.approx(float(sum(map(Fraction, values))), rel=4e-16, abs=0)
        assert total(form, values[:1]) == values[0]


def test_cancellation_loses_nothing():
    assert total(WIDE, [1e24, 1e-18, -1e24]) == 1e-18


@pytest.mark.parametrize("form", [NARROW, WIDE])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_most_sites_with_the_largest_numbers_do_not_wrap(form, sign):
    largest = sign * np.nextafter(form.limit, 0)
    assert total(form, [largest] * MAX_SITES) == largest * MAX_SITES


@pytest.mark.parametrize(
    ("value", "cause"), [(NARROW.limit, "too large"), (np.nan, "NaN"), (-np.inf, "infinite")]
)
def test_what_does_not_fit_is_an_error(value, cause):
    with pytest.raises(RunError, match=cause):
        NARROW.encode(np.array([1.0, value]), "x")
