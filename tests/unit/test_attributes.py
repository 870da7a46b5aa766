import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.common.durations import parse_duration
from mulligan.common.policy.attributes import ATTRIBUTES, read_settings, show_settings, valid_settings
from mulligan.slurm.comment import split_comment, with_settings

seeded = settings(derandomize=True, database=None, deadline=None)
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("error_policy=retainVolumes", {"error_policy": "retain"}),
        (" --Error-Policy = 'RECLAIMALL' ;\r\n", {"error_policy": "reclaim"}),
        ("no_retry_on=1, 2 250-255,max_attempts=7", {"no_retry_on": "1,2,250-255", "max_attempts": "7"}),
        ('snapshot_files="*.Lock tmp/*" no_retry_on=', {"snapshot_files": "*.Lock,tmp/*", "no_retry_on": ""}),
        ("lost_after=1.5 MIN lost_after=1.5min", {"lost_after": "1.5min"}),
    ],
)
def test_settings_as_people_type_them(text, expected):
    assert read_settings(text) == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("restart", "write NAME=VALUE"),
        ("policy=restart", "The names are error_policy"),
        ("attempt=2", "not an attribute"),
        ("error_policy=", "reclaim, retain, restart or requeue"),
        ("after_last_attempt=restart", "reclaim or retain"),
        ("max_attempts=3,5", "whole number"),
        ("max_attempts=1 0", "whole number"),
        ("max_attempts=\u0663", "whole number"),
        ("max_attempts=2 max_attempts=3", "twice"),
        ("no_retry_on=0", "1 to 255"),
        ("no_retry_on=200-256", "1 to 255"),
        ("no_retry_on=" + "1," * 200, "1 to 255"),
        ("snapshot_files=../x", "inside scratch"),
        ("snapshot_files=/etc/*", "inside scratch"),
        ("snapshot_files=$(reboot)", "inside scratch"),
        ("lost_after=30", "a number and a unit"),
    ],
)
def test_a_slip_is_refused_with_the_choices(text, problem):
    with pytest.raises(ValueError, match=problem):
        read_settings(text)


@seeded
@given(st.sampled_from(list(ATTRIBUTES)).flatmap(lambda n: st.tuples(st.just(n), st.from_regex(ATTRIBUTES[n].pattern))))
def test_what_is_read_can_be_written_and_read_again(pair):
    read = valid_settings(dict([pair]))
    assert read_settings(show_settings(read)) == read
    if read.get("lost_after", "auto") != "auto":
        assert parse_duration(read["lost_after"]) >= 0


@seeded
@given(st.text(max_size=60).filter(lambda text: "mulligan" not in text.lower()))
def test_an_owners_comment_survives_our_edits(text):
    comment = with_settings(with_settings(text, {"attempt": "2", "max_attempts": "4"}), {"attempt": "3"})
    assert split_comment(comment) == (text.strip(), {"attempt": "3", "max_attempts": "4"})


def test_a_value_edited_past_the_submit_check_counts_as_unset():
    assert valid_settings({"error_policy": "x", "max_attempts": "2", "owner": "y"}) == {"max_attempts": "2"}


def test_the_reference_page_is_current():
    page = subprocess.run([sys.executable, ROOT / "scripts/reference"], capture_output=True, text=True, check=True)
    assert page.stdout == (ROOT / "docs/attributes.md").read_text()


@pytest.mark.parametrize("scheduler", ["slurm", "condor"])
def test_the_runner_needs_only_the_standard_library_and_little_of_it_for_a_success(scheduler):
    program = f"""
import sys
sys.modules["mulligan"] = package = type(sys)("mulligan")
package.__path__ = [{str(ROOT / "plugins")!r}]
import mulligan.common.runner.main, mulligan.{scheduler}.seat
print(*{{"os", "ctypes", "re", "enum", "typing", "json", "subprocess", "collections"}} & sys.modules.keys())
import mulligan.common.runner.retries, mulligan.{scheduler}.link
"""
    done = subprocess.run([sys.executable, "-IS", "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("\n", "")
