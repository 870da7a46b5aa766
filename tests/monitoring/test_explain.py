import json

import pytest
from msgspec.structs import replace

from mulligan.cli import explain, jobs
from mulligan.common.calls.reports import JobView, Report
from mulligan.common.config import Config, Setup
from mulligan.common.history.store import History
from mulligan.common.policy.attempts import Standing
from mulligan.slurm.jobs import SlurmJobs


def ended(task, code=0, run=0, next="end"):
    return Report(
        f"7_{task}", "n1", "ann", "ann", run, run + 1, 10 + run, 11 + run, code, "job" * bool(code), next=next
    )


@pytest.fixture
def shown(tmp_path, monkeypatch, capsys):
    def shown(reports, views=(), as_json=False, unfolded=False):
        (history := History(tmp_path / "history.db")).add(reports, 0)
        monkeypatch.setattr(jobs, "load_setup", lambda _: Setup(Config("slurm", "head")))
        monkeypatch.setattr(jobs, "ask_for_json", lambda ask, job: b'{"answer":[%b]}' % history.story(job, None))
        monkeypatch.setattr(jobs, "open_jobs", lambda *_: SlurmJobs)
        monkeypatch.setattr(jobs.OwnJobs, "in_queue", lambda _: views)
        explain.explain_jobs(tmp_path, "7", as_json, unfolded)
        return capsys.readouterr().out

    return shown


def headings(text):
    return [line for line in text.splitlines() if line.startswith("Job")]


def test_a_large_array_is_counted_and_only_its_trouble_is_shown(shown):
    reports = [*map(ended, range(4, 100)), ended(100, 3), ended(2, 1, next="requeue"), ended(2, run=1)]
    queued = JobView("7_1", "ann", "queued", "", Standing({}), 1, True)
    text = shown([*reports, ended(3, 1, next="retain")], [queued, replace(queued, job="7_3", state="retained")])
    assert headings(text) == [
        "Job 7: 100 jobs: 97 succeeded, 1 failed, 1 retained, 1 queued.",
        *("Job 7_2: finished", "Job 7_3: retained", "Job 7_100: finished"),
    ]


def test_a_broken_array_fits_in_a_few_screens_and_all_or_json_has_every_job(shown):
    reports = [ended(task, 1) for task in range(300)]
    assert "Below are 20 of the 300" in (text := shown(reports))
    assert len(headings(text)) == 21
    assert len(headings(shown(reports, unfolded=True))) == len(json.loads(shown(reports, as_json=True))["jobs"]) == 300


def test_a_small_array_shows_each_job(shown):
    assert headings(shown(map(ended, (10, 9)))) == ["Job 7_9: finished", "Job 7_10: finished"]
