"""The support page is the tables' own account of themselves."""

from pathlib import Path

from memspace.support import support_table


def test_the_page_is_up_to_date():
    page = Path(__file__).parents[1] / "docs" / "support.md"
    assert page.read_text() == support_table() + "\n", "run `memspace support > docs/support.md`"


def test_only_what_hopper_has_is_said_to_have_run():
    rows = [line for line in support_table().splitlines() if "| sm_" in line]
    unrun = [row for row in rows if row.endswith("| assembled, not run |")]
    assert unrun == [row for row in rows if "| sm_1" in row]
    for subject in ("| 32 |", "float4_e2m1fn", "shift_down", "16x256b"):
        assert any(subject in row for row in unrun), subject
