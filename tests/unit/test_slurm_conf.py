import glob

import pytest

from mulligan.common.errors import MulliganError
from mulligan.slurm.conf import Setting, SlurmConf
from mulligan.slurm.hooks import remove_lua, site_task_prolog
from mulligan.slurm.twins import twin_of, with_twin

TIMEOUT = Setting("SlurmdTimeout")
DELAY = Setting("SchedulerParameters", "batch_sched_delay")
PLUGINS = Setting("JobSubmitPlugins")
WANTED = {TIMEOUT: 60, DELAY: 0}


def install(path, wanted):
    conf = SlurmConf(path)
    conf.untune()
    conf.tune(wanted)
    for file, content in conf.files().items():
        file.write_bytes(content)
    return [line for line in path.read_text(errors="replace").splitlines() if not line.startswith("# mulligan")]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("A=1\n", ["A=1", "SlurmdTimeout=60", "SchedulerParameters=batch_sched_delay=0"]),
        (
            "#SlurmdTimeout=9\nslurmdtimeout = 300 # why\nSCHEDULERPARAMETERS=bf_continue\n",
            ["#SlurmdTimeout=9", "slurmdtimeout = 60 # why", "SCHEDULERPARAMETERS=batch_sched_delay=0,bf_continue"],
        ),
        (
            'A=1 SlurmdTimeout=300 B=2\r\nSchedulerParameters="defer,Batch_Sched_Delay=20"\r\n',
            ["A=1 SlurmdTimeout=60 B=2", 'SchedulerParameters="defer,Batch_Sched_Delay=0"'],
        ),
        (
            "SlurmdTimeout=100\nSlurmdTimeout=200\nSchedulerParameters=defer,\\\n  batch_sched_delay=9,x\n",
            ["SlurmdTimeout=100", "SlurmdTimeout=60", "SchedulerParameters=defer,\\", "  batch_sched_delay=0,x"],
        ),
        (
            "# caf\udce9 SlurmdTimeout=1\r\nSlurmctldTimeout=5\r\n",
            [
                "# caf\ufffd SlurmdTimeout=1",
                "SlurmctldTimeout=5",
                "SlurmdTimeout=60",
                "SchedulerParameters=batch_sched_delay=0",
            ],
        ),
    ],
    ids=["unset", "case and comments", "shared line and quotes", "repeated and continued", "not UTF-8"],
)
def test_a_setting_changes_in_place_once_and_comes_back(tmp_path, before, after):
    path, original = tmp_path / "slurm.conf", before.encode(errors="surrogateescape")
    path.write_bytes(original)
    assert install(path, WANTED) == after
    tuned = path.read_bytes()
    install(path, WANTED)
    assert path.read_bytes() == tuned
    install(path, {})
    assert path.read_bytes() == original


def test_a_last_line_with_no_newline_is_not_joined(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("A=1")
    assert install(path, {TIMEOUT: 60}) == ["A=1", "SlurmdTimeout=60"]


def test_the_live_value_may_be_in_an_include(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("ClusterName=Big\nSlurmdTimeout=100\ninclude %c.conf\n")
    (included := tmp_path / "big.conf").write_text("SlurmdTimeout=200\n")
    assert "SlurmdTimeout=100" in install(path, {TIMEOUT: 60})
    assert included.read_text() == "SlurmdTimeout=60\n"
    install(path, {})
    assert included.read_text() == "SlurmdTimeout=200\n"


def test_what_the_site_has_changed_since_stays(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("SlurmdTimeout=300\n")
    install(path, WANTED)
    text = path.read_text().replace("SlurmdTimeout=60\n", "SlurmdTimeout=90\n").replace("delay=0\n", "delay=0,defer\n")
    path.write_text(text)
    assert install(path, {}) == ["SlurmdTimeout=90", "SchedulerParameters=defer"]


def test_an_empty_value_takes_an_option(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("SchedulerParameters=\nA=1\n")
    assert install(path, {DELAY: 0}) == ["SchedulerParameters=batch_sched_delay=0", "A=1"]


@pytest.mark.parametrize(
    "before",
    [
        "A=1",
        "A=1\r\nSlurmdTimeout=300",
        "SchedulerParameters=\nSlurmdTimeout=\nJobSubmitPlugins=\n",
        'SchedulerParameters=""\nJobSubmitPlugins="all_partitions"\n',
        "JobSubmitPlugins=all_partitions,\\\r\n   throttle\r\n",
        "A=1\n# a last comment",
    ],
)
def test_an_odd_file_comes_back_byte_for_byte(tmp_path, before):
    (path := tmp_path / "slurm.conf").write_bytes(before.encode())
    for _ in range(2):
        install(path, WANTED | {PLUGINS: "lua"})
        assert [SlurmConf(path).get(setting) for setting in (TIMEOUT, DELAY, PLUGINS)] == ["60", "0", "lua"]
    install(path, {})
    assert path.read_bytes() == before.encode()


def test_lines_that_the_site_adds_below_ours_are_no_change_and_stay(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("A=1")
    install(path, WANTED)
    path.write_text(edited := path.read_text() + "B=2\n")
    install(path, WANTED)
    assert path.read_text() == edited
    install(path, {})
    assert path.read_text() == "A=1\nB=2\n"


def test_a_plugin_that_the_site_lists_beside_ours_stays_alone(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("A=1\n")
    install(path, {PLUGINS: "lua"})
    path.write_text(path.read_text().replace("=lua\n", "=lua,throttle\n"))
    assert install(path, {}) == ["A=1", "JobSubmitPlugins=throttle"]


def test_a_clusters_name_may_have_a_hyphen(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("ClusterName=big-one\ninclude %c.conf\n")
    (tmp_path / "big-one.conf").write_text("SlurmdTimeout=200")
    assert SlurmConf(path).get(TIMEOUT) == "200"
    assert SlurmConf(path).flattened() == b"ClusterName=big-one\nSlurmdTimeout=200\n"


def test_an_include_that_is_a_pattern_is_skipped_as_slurm_skips_it(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("SlurmdTimeout=100\ninclude *.part\n")
    (tmp_path / "unread.part").write_text("SlurmdTimeout=200\n")
    assert install(path, {TIMEOUT: 60})[0] == "SlurmdTimeout=60"


def test_the_sites_hook_comes_back_from_a_file_that_has_lost_its_last_line_end(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("TaskProlog=/site/hook\n")
    install(path, {Setting("TaskProlog"): "/etc/slurm/mulligan-task-prolog"})
    path.write_text(path.read_text().rstrip())
    install(path, {})
    assert path.read_text() == "TaskProlog=/site/hook\n"


def test_our_hook_without_its_comment_is_not_taken_for_the_sites(tmp_path):
    (path := tmp_path / "slurm.conf").write_text("TaskProlog=/etc/slurm/mulligan-task-prolog\n")
    with pytest.raises(MulliganError, match="lost the `# mulligan set TaskProlog` comment"):
        site_task_prolog(SlurmConf(path))


@pytest.mark.parametrize(("ending", "stays"), [("", True), ("\n--]=====] -- Added by mulligan.\n", False)])
def test_a_script_that_the_site_put_in_place_of_ours_keeps_its_plugin_and_a_dormant_one_gets_none(
    tmp_path, ending, stays
):
    (path := tmp_path / "slurm.conf").write_text("ClusterName=a\n")
    install(path, {PLUGINS: "lua"})
    (tmp_path / "mulligan-job-submit.lua").touch()
    (script := tmp_path / "job_submit.lua").write_text(f"-- rules\n{ending}")
    (conf := SlurmConf(path)).untune()
    assert remove_lua(conf)[script] == b"-- rules\n"
    assert (conf.get(PLUGINS) == "lua") == stays


@pytest.mark.parametrize("theirs", ["d/10-a.sh", "d/*", "d/*.sh", "d/[0-9]?-*", "*/10-a.sh", "d/10-a.s[h]"])
def test_a_hooks_pattern_matches_the_sites_scripts_and_ours_only_where_it_exists(tmp_path, theirs):
    (site := tmp_path / "site/d").mkdir(parents=True)
    for name in ("10-a.sh", "10-a.sh.bak", "README"):
        (site / name).touch()
    theirs = f"{site.parent}/{theirs}"
    before, patterns = set(glob.glob(theirs)), {key: with_twin(key, theirs) for key in ("Prolog", "Epilog")}
    assert [set(glob.glob(pattern)) for pattern in patterns.values()] == [before, before]
    for key, pattern in patterns.items():
        (twin := twin_of(key, pattern)).parent.mkdir(parents=True, exist_ok=True)
        twin.touch()
        assert set(glob.glob(pattern)) == before | {str(twin)}
        assert with_twin(key, pattern) == pattern
    assert set(glob.glob(theirs)) == before


@pytest.mark.parametrize("theirs", ["/*", "/site/a b", "/site/d/[!!]*"])
def test_a_pattern_that_has_no_twin_is_left_to_the_site(theirs):
    assert with_twin("Prolog", theirs) is None
