"""The job-submit script, Prolog, Epilog and TaskProlog, and how they join the site's own."""

import os
import platform
import re
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from ..common import audit
from ..common.config import Config
from ..common.door import Door
from ..common.errors import MulliganError
from ..common.job_rules import snapshot_of
from ..common.launchers import launcher_files
from ..common.paths import LAUNCHER
from ..common.policy import attributes
from ..common.rendering import render
from ..common.scheduler import Finding
from .comment import MAX_BYTES
from .conf import Setting, SlurmConf
from .controller import Controller
from .gate import ENDS_FILE
from .seat import SUBMITTED
from .squeue import installed_release
from .twins import ALWAYS_THERE, MARKS, folder_of, twin_of, with_twin

_PLUGINS = Setting("JobSubmitPlugins")
_TASK_PROLOG, TASK_PROLOG_FILE = Setting("TaskProlog"), "mulligan-task-prolog"
_LINES_ADD_UP_FROM = (24, 5)
_OUR_LINE = re.compile(rb"do local \w+ = not rawget\(_G, .mulligan.\).*?-- Added by mulligan\.[^\n]*\n")
_OUR_LAST_LINE = b"\n--]=====] -- Added by mulligan.\n"
_SITE_SCRIPT, _OUR_SCRIPT = "job_submit.lua", "mulligan-job-submit.lua"
_NO_SITE_SCRIPT = b"""\
-- The site's own rules can go here.
function slurm_job_submit(job_desc, part_list, submit_uid) return slurm.SUCCESS end
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid) return slurm.SUCCESS end
"""


class Hooks:
    def __init__(self, config: Config, conf: SlurmConf, door: Door) -> None:
        """`conf` is as the site wrote it."""
        self._config, self._conf, self._door = config, conf, door
        self.twins: dict[Path, bytes] = {}
        """A node's Prolog and Epilog, once `add_to_conf` has named them."""
        self._commands = Path(shutil.which("scontrol") or "/usr/bin/scontrol").parent
        # A process group of its own would take a job out of that plugin's sight.
        by_group = "pgid" in (conf.get(Setting("ProctrackType")) or "")
        self._site = snapshot_of(config, str(self._commands), own_process_group=not by_group)

    def launchers(self) -> dict[Path, bytes]:
        return launcher_files(self._config, self._site)

    def add_to_conf(self) -> dict[Path, bytes]:
        """Edits `conf`, and returns the files beside it that it then needs."""
        conf, script = self._conf, self._conf.path.with_name(_SITE_SCRIPT)
        old = script.read_bytes() if script.exists() else _NO_SITE_SCRIPT
        theirs = _without_our_lines(old)
        if not self._config.runner or not self._has_lua():
            _keep_new_rules(conf, old)
            return {script: theirs} if theirs != old else {}
        in_use = _uses_lua(conf)
        if not in_use:
            conf.tune({_PLUGINS: ",".join([*_plugins(conf), "lua"])})
        ours = script.with_name(_OUR_SCRIPT)
        # A script that the site had left switched off must stay so. As a comment, it need not even compile.
        live = in_use or _runs_now(conf, old) or theirs.startswith(_NO_SITE_SCRIPT.partition(b"\n")[0])
        line = render("slurm/job-submit-line.lua", ours=ours, site_script=script if live else None).encode()
        head = re.match(rb"(?:\xef\xbb\xbf)?(?:#[^\n]*\n)?", theirs)
        at = head.end() if head else 0
        joined = theirs[:at] + line + theirs[at:] + (b"" if live else _OUR_LAST_LINE)
        for key in MARKS:
            self._add_node_hook(key)
        return self._task_prolog() | {ours: self._job_submit().encode(), script: joined}

    def _add_node_hook(self, key: str) -> None:
        """Where ours cannot be put, Slurm runs the site's alone, and the runner makes its own scratch."""
        conf = self._conf
        theirs = None if installed_release(self._door) >= _LINES_ADD_UP_FROM else conf.get(Setting(key))
        if not (pattern := with_twin(key, theirs or ALWAYS_THERE)) or not (twin := twin_of(key, pattern)):
            return
        folder, twin = conf.path.parent / folder_of(pattern), conf.path.parent / twin
        if folder.is_dir() and folder.stat().st_mode & stat.S_ISVTX:
            return  # a user could make the twin, and root would run it
        if twin.exists() and b"mulligan" not in twin.read_bytes():
            raise MulliganError(f"{twin} is where mulligan's {key} belongs. Rename that file.")
        if installed_release(self._door) >= _LINES_ADD_UP_FROM:
            conf.add(key, pattern)
        else:
            conf.tune({Setting(key): pattern})
        if os.access(folder, os.W_OK):
            self.twins[twin] = self._hook(key)

    def _task_prolog(self) -> dict[Path, bytes]:
        """It takes no pattern, and fails every task on a node that lacks it. So the site must ask for it."""
        conf = self._conf
        configless = "enable_configless" in (conf.get(Setting("SlurmctldParameters")) or "").lower()
        if not self._config.slurm.task_prolog or configless or self._has_containers():
            return {}  # Slurm ships none to a configless node, and in a container the file would be missing
        path, theirs = conf.path.resolve().with_name(TASK_PROLOG_FILE), site_task_prolog(conf)
        conf.tune({_TASK_PROLOG: str(path)})
        return {path: self._hook(_TASK_PROLOG.key, theirs)}

    def _hook(self, key: str, theirs: str | None = None) -> bytes:
        return render(
            "slurm/hook.sh",
            key=key,
            theirs=theirs,
            scratch=self._site["scratch_dir"],
            commands=self._commands,
            ends=ENDS_FILE,
            skips_prologs=Controller(self._door).forgets_late(),
        ).encode()

    def _job_submit(self) -> str:
        kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
        return render(
            "slurm/job-submit.lua",
            attributes=attributes,
            site=self._site,
            launcher=LAUNCHER,
            variable=SUBMITTED,
            max_comment=MAX_BYTES,
            max_line=255 if kernel >= (5, 1) else 127,
        )

    def _has_lua(self) -> bool:
        """slurmctld would not start without the plugin."""
        # A site may have put a wrapper of its own in front of any one of them.
        commands = filter(None, map(shutil.which, ("scontrol", "sinfo", "slurmctld", "slurmd")))
        prefixes = {Path(command).resolve().parents[1] for command in commands}
        folders = [Path(name) for name in (self._conf.get(Setting("PluginDir")) or "").split(":") if name]
        folders = folders or [
            path for top in prefixes for lib in ("lib*", "lib*/*") for path in top.glob(f"{lib}/slurm*")
        ]
        if not (found := any((folder / "job_submit_lua.so").exists() for folder in folders)):
            audit.record("trouble", "Slurm's job_submit/lua plugin is not installed here, so jobs get no error policy")
        return found

    def _has_containers(self) -> bool:
        folder = self._conf.path.parent
        stacks = [*folder.glob("plugstack.conf"), *folder.glob("plugstack*/*")]
        return (folder / "oci.conf").exists() or any(b"pyxis" in f.read_bytes() for f in stacks if os.path.isfile(f))


def site_task_prolog(conf: SlurmConf) -> str | None:
    """Taken for the site's, our own would call itself for ever."""
    if (theirs := conf.get(_TASK_PROLOG)) and Path(theirs).name == TASK_PROLOG_FILE:
        raise MulliganError(
            f"TaskProlog is {theirs}, but {conf.path} has lost the `# mulligan set TaskProlog` comment that says what "
            "it was. Put that comment back, or set TaskProlog to your own script or to none."
        )
    return theirs


def hook_files(conf: SlurmConf) -> list[Path]:
    """Those that are on this host, whichever release of Slurm they were made for."""
    patterns = [(key, with_twin(key, theirs)) for key in MARKS for theirs in (ALWAYS_THERE, *conf.every(key))]
    twins = [conf.path.parent / twin for key, pattern in patterns if (twin := twin_of(key, pattern or ""))]
    return sorted(filter(Path.exists, {*twins, conf.path.resolve().with_name(TASK_PROLOG_FILE)}))


def remove_lua(conf: SlurmConf) -> dict[Path, bytes | None]:
    """`conf` is as the site wrote it. slurmctld does not start with the plugin and no script."""
    script = conf.path.with_name(_SITE_SCRIPT)
    files: dict[Path, bytes | None] = {}
    if script.exists():
        _keep_new_rules(conf, old := script.read_bytes())
        theirs = _without_our_lines(old)
        files[script] = theirs if theirs != _NO_SITE_SCRIPT or _uses_lua(conf) else None
    return files | {script.with_name(_OUR_SCRIPT): None}


def _keep_new_rules(conf: SlurmConf, script: bytes) -> None:
    """Those that the site has written since, into our script or in its place, need the plugin that we added."""
    theirs = _without_our_lines(script)
    was_ours = theirs != script and theirs.startswith(_NO_SITE_SCRIPT.partition(b"\n")[0])
    if (was_ours or _runs_now(conf, script)) and theirs != _NO_SITE_SCRIPT and not _uses_lua(conf):
        conf.put(_PLUGINS, ",".join([*_plugins(conf), "lua"]))


def _runs_now(conf: SlurmConf, script: bytes) -> bool:
    """Whether the site's rules are in effect on this host since an earlier install."""
    installed = conf.path.with_name(_OUR_SCRIPT).exists()
    return installed and _OUR_LAST_LINE not in script and _uses_lua(SlurmConf(conf.path))


def _without_our_lines(script: bytes) -> bytes:
    return _OUR_LINE.sub(b"", script, count=1).replace(_OUR_LAST_LINE, b"")


def _plugins(conf: SlurmConf) -> list[str]:
    return [name.strip() for name in (conf.get(_PLUGINS) or "").split(",") if name.strip()]


def _uses_lua(conf: SlurmConf) -> bool:
    return any(name.rpartition("/")[2] == "lua" for name in _plugins(conf))


def hooks_are_current(conf: SlurmConf, live: Mapping[str, str]) -> bool:
    def is_live(key: str, word: str) -> bool:
        return any(word in value for name, value in live.items() if name.partition("[")[0] == key)

    words = {_PLUGINS.key: "lua", _TASK_PROLOG.key: TASK_PROLOG_FILE} | {key: f"{mark}]" for key, mark in MARKS.items()}
    return all((word in " ".join(conf.every(key))) == is_live(key, word) for key, word in words.items())


def review_hooks(live: Mapping[str, str]) -> Finding:
    if "lua" in live.get(_PLUGINS.key, ""):
        return Finding("new batch jobs get the runner")
    fix = "Install Slurm's job_submit/lua plugin, and run `mulligan install` on the controller"
    return Finding("JobSubmitPlugins lacks lua, so jobs have no error policy", fix, of_policies=True)
