"""A count's order of growth, from its values at three sizes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchpace.measure import orders

SIZES = {"flops_at_quarter": 16, "flops_at_half": 32, "flops": 64}
FACTORS = st.integers(1, 1000)


def doublings(base, head):
    sides = ({name: work(n) for name, n in SIZES.items()} for work in (base, head))
    return [side["flops_growth"] for side in orders.added_to(*sides)]


@given(FACTORS, FACTORS, st.integers(0, 10**9), st.integers(1, 3))
def test_a_factor_and_a_constant_leave_the_order_as_it_is(before, after, constant, power):
    found = doublings(lambda n: before * n**power, lambda n: constant + after * n**power)
    assert found == [100 * 2**power] * 2


@given(FACTORS, st.integers(1, 2))
def test_extra_work_shows_its_higher_order_however_small_a_part_it_is(factor, power):
    found = doublings(lambda n: factor * n**power, lambda n: factor * n**power + n ** (power + 1))
    assert found == [100 * 2**power, 200 * 2**power]


def test_more_of_a_term_that_the_base_has_is_no_higher_order():
    before, after = doublings(lambda n: 100 * n + 2 * n**2, lambda n: 100 * n + 3 * n**2)
    assert after == pytest.approx(before, rel=0.1)
