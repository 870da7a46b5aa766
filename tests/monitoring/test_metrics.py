import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from mulligan.cli.main import main
from mulligan.cli.metrics import EVENTS, HELP, HostFacts, metrics_text
from mulligan.cli.survey import WorkerState
from tests.deadline.conftest import farm  # noqa: F401
from tests.monitoring.surveys import members_down, survey_of

ROOT = Path(__file__).parents[2]
RULES = yaml.safe_load((ROOT / "monitoring/alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "monitoring/dashboard.json").read_text())["panels"]
QUERIES = [rule["expr"] for rule in RULES] + [target["expr"] for panel in PANELS for target in panel["targets"]]
NOW_S = 5 * 3600
SILENT = [WorkerState("n1", "silent")]


def text_of(survey, **facts):
    usual = {"time_s": NOW_S, "events": {}, "key_expiry_s": 2_000_000_001, "files_changed": 0}
    return metrics_text(survey, HostFacts("slurm", **usual | facts))


def samples(text):
    return dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))


def test_the_series_are_the_same_for_any_cluster_and_any_event():
    large = samples(text_of(survey_of(5000, SILENT, {"n2": 'a"}\n'}), events={'"\n': 1, "verdict": 2}))
    assert large.keys() == samples(text_of(survey_of())).keys()
    assert large['mulligan_workers{state="armed"}'] == "4999"
    assert large['mulligan_recent_events{event="verdict"}'] == "2"
    assert large["mulligan_key_expiry_timestamp_seconds"] == "2000000001"


def test_what_is_unknown_is_left_out_and_not_zero():
    found = samples(text_of(survey_of(scheduler_trouble="no answer", paused=None), files_changed=None))
    assert found["mulligan_scheduler_up"] == "0"
    assert not [name for name in found if re.match("mulligan_(workers|paused|files)", name)]


@pytest.mark.parametrize("query", QUERIES)
def test_the_rules_and_the_dashboard_use_only_metrics_and_labels_that_exist(query):
    series = samples(text_of(survey_of(), events={})) | samples(text_of(survey_of(mode="observe")))
    uses = re.findall(r"(mulligan_\w+)(\{.*?\})?", query)
    assert uses
    for name, matchers in uses:
        own = " ".join(key for key in series if key.partition("{")[0] == name)
        assert own
        for label, values in re.findall(r'(\w+)(?:=~|!=|=)"([^"$]*)"', matchers):
            assert all(f'{label}="{value}"' in own for value in values.split("|"))


def test_each_counted_event_is_one_that_the_code_records():
    source = "".join(file.read_text() for file in (ROOT / "plugins").rglob("*.py"))
    assert set(EVENTS) <= set(re.findall(r'audit\.record\(\s*"([\w-]+)"', source))


def test_the_manual_lists_every_metric_and_rule():
    page = (ROOT / "docs/monitoring.md").read_text()
    names = [*(f"mulligan_{name}" for name in HELP), *(rule["alert"] for rule in RULES)]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="these commands need root")
def test_a_farm_has_metrics_and_a_nagios_check_and_the_file_is_replaced_whole(farm, tmp_path):  # noqa: F811
    farm.install("r1", "r2")
    farm.mulligan("host", "disable", "r2")
    farm.clean_house()
    (folder := tmp_path / "textfile").mkdir()
    (other := tmp_path / "other").write_text("untouched")
    (file := folder / "mulligan.prom").symlink_to(other)
    assert farm.mulligan("metrics", "--output", file).exit_code == 0
    assert (list(folder.iterdir()), file.lstat().st_mode & 0o777, other.read_text()) == ([file], 0o644, "untouched")
    assert samples(file.read_text())['mulligan_workers_out{state="manual"}'] == "1"
    farm.configure(hosts={"rule": "plain"})
    result = farm.mulligan("doctor", "--nagios")
    assert (result.exit_code, "out of date" in result.output) == (2, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="these commands need root")
@pytest.mark.parametrize(("name", "cause"), [("metrics.txt", "end in .prom"), ("none/a.prom", "none is missing")])
def test_a_file_that_node_exporter_would_not_read_is_refused(tmp_path, name, cause):
    result = CliRunner().invoke(main, ["metrics", "--output", str(tmp_path / name)])
    assert (result.exit_code, cause in result.output, list(tmp_path.iterdir())) == (1, True, [])


def promtool(*words, **options):
    assert shutil.which("promtool"), "Put promtool on the PATH. Debian has it in the package `prometheus`."
    done = subprocess.run(["promtool", *words], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.thorough
def test_promtool_takes_the_metrics_the_rules_and_the_dashboards_queries(tmp_path):
    promtool("check", "metrics", input=text_of(survey_of()))
    records = [{"record": f"query{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (file := tmp_path / "queries.yml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": records}]}))
    promtool("check", "rules", ROOT / "monitoring/alerts.yml", file)


CASES = [
    (text_of(survey_of()), None),
    (text_of(survey_of(failover=False, member_troubles={}, watchers=0, watchers_well=0, paused=None)), None),
    (text_of(survey_of(odd=SILENT, mode="observe")), None),
    (text_of(survey_of(odd=SILENT, reasons={"n1": "new fan"})), None),
    ("", "MetricsMissing"),
    (text_of(survey_of(), time_s=NOW_S - 700), "MetricsStale"),
    (text_of(survey_of(watchers_well=0)), "WatcherDown"),
    (text_of(survey_of(watchers=2)), "WatcherMissing"),
    (text_of(survey_of(member_troubles=members_down(3))), "EtcdDown"),
    (text_of(survey_of(member_troubles=members_down(1))), "EtcdMemberDown"),
    (text_of(survey_of(scheduler_trouble="no answer")), "SchedulerDown"),
    (text_of(survey_of(odd=[WorkerState("n1", "lost")])), "WorkersLost"),
    (text_of(survey_of(odd=SILENT)), "WorkersNotArmed"),
    (text_of(survey_of(reasons={"n1": "mulligan: disabled: 3 failures"})), "WorkersDisabled"),
    (text_of(survey_of(), events={"brake": 1}), "Brake"),
    (text_of(survey_of(), events={"restart": 3}), "ServiceCrashing"),
    (text_of(survey_of(odd=SILENT, paused="root")), "LeftPaused"),
    (text_of(survey_of(), files_changed=1), "FilesChanged"),
    (text_of(survey_of(), key_expiry_s=NOW_S + 59 * 86400), "KeyExpiring"),
]


@pytest.mark.thorough
def test_each_fault_fires_its_own_alert_and_no_other(tmp_path):
    assert {f"Mulligan{alert}" for _, alert in CASES if alert} == {rule["alert"] for rule in RULES}
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": f"{value}+0x300"} for name, value in samples(text).items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": f"{NOW_S}s",
                    "exp_samples": [{"labels": f'{{alertname="Mulligan{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for text, alert in CASES
    ]
    plan = {"rule_files": [str(ROOT / "monitoring/alerts.yml")], "tests": tests}
    (file := tmp_path / "tests.yml").write_text(yaml.safe_dump(plan))
    promtool("test", "rules", file)
