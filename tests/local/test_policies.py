import re
import signal
from pathlib import Path

import pytest

from tests.local.conftest import wait_for

LOOK = """sh -c 'echo $MULLIGAN_ATTEMPT $(ls $MULLIGAN_SCRATCH); touch $MULLIGAN_SCRATCH/f$MULLIGAN_ATTEMPT; exit 7'"""


def test_the_manuals_counting_script_goes_on_from_its_files(user):
    page = (Path(__file__).parents[2] / "docs/run.md").read_text()
    done = user.sh(re.search("```sh\n(.*?)```", page, re.DOTALL)[1])
    assert (done.returncode, done.stdout) == (0, "starting after 0\nstarting after 100\ncounted to 200\n")
    (job,) = user.jobs("explain last")
    assert [(a["attempt"], a["exit_code"], a["then"]) for a in job["attempts"]] == [(1, 1, "retain"), (2, 0, "end")]
    assert job["state"] == "finished" and not (user.runs / job["job"]).exists()


def test_restart_runs_three_times_on_one_scratch_and_keeps_the_code(user):
    done = user.sh(f"mulligan run --error-policy restart --max-attempts 3 -- {LOOK}")
    assert (done.returncode, done.stdout) == (7, "1\n2 f1\n3 f1 f2\n")


def test_requeue_empties_scratch_and_spares_the_shells_own_children(user):
    done = user.sh(f"exec mulligan run --error-policy requeue --max-attempts=2 {LOOK} > >(cat)")
    assert (done.returncode, done.stdout) == (7, "1\n2\n")


def test_a_final_code_is_not_retried_and_can_be_retained(user):
    done = user.sh(f"mulligan run --Error_Policy RESTART --no-retry-on 5-8 --after-last-attempt retain -- {LOOK}")
    assert (done.returncode, done.stdout) == (7, "1\n")
    assert [job["state"] for job in user.jobs("runs")] == ["retained"]


def test_each_attempt_has_the_time_limit_even_if_it_then_exits_0(user):
    user.script("slow", "trap 'exit 0' TERM; sleep 600 & wait")
    done = user.sh("exec mulligan run --error-policy restart --max-attempts 2 --time-limit 0.3s ./slow")
    assert done.returncode == -signal.SIGTERM
    attempts = user.jobs("explain last")[0]["attempts"]
    assert [(a["why"].partition(";")[0], a["then"]) for a in attempts] == [
        ("it reached its time limit", "restart"),
        ("it reached its time limit", "end"),
    ]


def test_set_takes_effect_at_a_running_commands_next_failure(user):
    running = user.start("mulligan run sh -c 'echo >up; until [ -e go ]; do sleep 0.05; done; exit 4'")
    wait_for(lambda: user.read("up"))
    assert "means nothing" in user.sh("mulligan set last lost_after=3s").stderr
    assert user.sh("mulligan set last error_policy=retain time_limit=2h && touch go").returncode == 0
    assert user.finish(running).returncode == 4
    (job,) = user.jobs("explain last")
    assert (job["state"], job["settings"]["time_limit"]) == ("retained", "2h")


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--error-policy retry", 2, "reclaim, retain, restart or requeue"),
        ("--time-limit 30", 2, "a number and a unit"),
        ("--max-attempt 2", 2, "--max-attempts"),
        ("--runs-dir bin/mulligan/runs", 125, "Not a directory"),
    ],
)
def test_bad_options_name_the_cause_and_run_nothing(user, options, code, message):
    done = user.sh(f"mulligan run {options} -- echo ran")
    assert (done.returncode, done.stdout) == (code, "") and message in done.stderr


def test_a_success_imports_no_third_party_package(user):
    done = user.sh("PYTHONPROFILEIMPORTTIME=1 mulligan run --error-policy restart --time-limit 1h -- true")
    assert done.returncode == 0 and "mulligan.local.main" in done.stderr
    assert not re.findall(r"\| +(click|yaml|msgspec|jinja2|psutil|rich)\b", done.stderr)


@pytest.mark.parametrize("words", ["run true", "runs", "resume last"])
def test_another_system_gets_one_clear_message(user, words):
    user.script(
        "bin/mulligan", user.read("bin/mulligan").replace("main()", "import sys\nsys.platform = 'darwin'\nmain()")
    )
    done = user.sh(f"mulligan {words}")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "only on Linux" in done.stderr
