"""Durations as admins write and read them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.common.durations import parse_duration, show_duration

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("3s", 3),
        ("0s", 0),
        ("250ms", 0.25),
        ("5m", 300),
        ("1.5 min", 90),
        ("1h30m", 5400),
        ("1 hour 2 minutes 3 seconds", 3723),
        ("  2 HRS\n", 7200),
    ],
)
def test_a_number_with_a_unit_is_read(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "s", "-3s", "1e3s", "1,5m", "5 parsecs", "1h30", "1:30", "inf s", "9" * 10 + "s"])
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="such as 3s, 5m or 1h") as refusal:
        parse_duration(text)
    assert repr(text) in str(refusal.value)


@seeded
@given(st.integers(min_value=0) | st.floats(min_value=0))
def test_a_bare_number_is_refused_because_the_schedulers_disagree_on_its_unit(number):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(str(number))


@seeded
@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999), st.sampled_from(["", " "]))
def test_parts_add_up(hours, minutes, seconds, gap):
    assert parse_duration(f"{hours}h{gap}{minutes}m{gap}{seconds}s") == hours * 3600 + minutes * 60 + seconds


@seeded
@given(st.text() | st.text("0123456789. smh-"))
def test_any_text_gives_a_finite_duration_or_the_refusal(text):
    try:
        assert 0 <= parse_duration(text) < float("inf")
    except ValueError as refusal:
        assert "not a duration" in str(refusal)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (3.0, "3 s"), (3.26, "3.3 s"), (119, "119 s"), (120, "2 min"), (3340, "55.7 min")],
)
def test_a_duration_is_shown_in_seconds_up_to_two_minutes(seconds, text):
    assert show_duration(seconds) == text


@seeded
@given(st.floats(0, 30 * 86400))
def test_what_is_shown_can_be_pasted_into_the_config(seconds):
    assert parse_duration(show_duration(seconds)) == pytest.approx(
        seconds, abs=0.051 if seconds < 120 else 3.01, rel=0.025
    )
