"""The GPU's code paths, emulated: the oldest architecture's, and those of one with everything."""

import pytest
from reference import SCALARS

import memspace as ms

from .emulated_gpu import EmulatedGpu
from .test_arithmetic import check_operations
from .test_conversions import PACKED_PAIRS, check_conversions, in_rows, source_codes
from .test_lanes import WIDTHS, check_rearranging

OLDEST, NEWEST = EmulatedGpu("sm_75"), EmulatedGpu("sm_100a")


@pytest.mark.parametrize("source", SCALARS, ids=str)
def test_every_pair(source):
    check_conversions(NEWEST, source, in_rows(source_codes(source)[:2000], 1), SCALARS)


@pytest.mark.parametrize("source", PACKED_PAIRS)
def test_lane_order_over_several_words(source):
    scalars = [getattr(ms, name) for name in PACKED_PAIRS[source].split()]
    codes = in_rows(source_codes(getattr(ms, source))[:256], 11)
    for target in (OLDEST, NEWEST):
        check_conversions(target, getattr(ms, source), codes, scalars)


@pytest.mark.parametrize("scalar", SCALARS, ids=str)
def test_operations(scalar):
    check_operations(NEWEST, scalar, ["ab", "ax"])


@pytest.mark.parametrize("scalar, lanes", WIDTHS, ids=str)
def test_rearranging(scalar, lanes):
    check_rearranging(NEWEST, scalar, lanes)
