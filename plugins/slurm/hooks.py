"""The job-submit script, Prolog, Epilog and TaskProlog, and how they join the site's own."""

import os
import platform
import re
import shutil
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
from .gate import ENDS_FILE
from .seat import SUBMITTED

_PLUGINS = Setting("JobSubmitPlugins")
_SCRIPTS = {"Prolog": "mulligan-prolog", "Epilog": "mulligan-epilog", "TaskProlog": "mulligan-task-prolog"}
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
        self._commands = Path(shutil.which("scontrol") or "/usr/bin/scontrol").parent
        # A process group of its own would take a job out of that plugin's sight.
        by_group = "pgid" in (conf.get(Setting("ProctrackType")) or "")
        self._site = snapshot_of(config, str(self._commands), own_process_group=not by_group)

    def launchers(self) -> dict[Path, bytes]:
        return launcher_files(self._config, self._site)

    def add_to_conf(self) -> dict[Path, bytes]:
        """Edits `conf`, and returns the files that it then needs. They lie beside it, to travel with it."""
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
        return self._node_hooks() | {ours: self._job_submit().encode(), script: joined}

    def _node_hooks(self) -> dict[Path, bytes]:
        """A Prolog that a node lacks would drain it. Without them, the runner makes its own scratch."""
        conf, files = self._conf, {}
        configless = "enable_configless" in (conf.get(Setting("SlurmctldParameters")) or "").lower()
        version = re.findall(r"\d+", self._door.read(["scontrol", "--version"]))
        add_up = tuple(map(int, version[:2])) >= _LINES_ADD_UP_FROM
        for key, name in _SCRIPTS.items():
            path, theirs = conf.path.resolve().with_name(name), None
            if key == "TaskProlog" and (configless or self._has_containers()):
                continue  # Slurm ships none to a configless node, and in a container the file would be missing
            if key != "TaskProlog" and add_up:
                conf.add(key, name if configless else str(path))
            elif configless:
                continue
            else:
                theirs = site_hook(conf, key)
                conf.tune({Setting(key): str(path)})
            values = {"key": key, "theirs": theirs, "scratch": self._site["scratch_dir"], "commands": self._commands}
            files[conf.path.with_name(name) if configless else path] = render(
                "slurm/hook.sh", ends=ENDS_FILE, **values
            ).encode()
        return files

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


def site_hook(conf: SlurmConf, key: str) -> str | None:
    """Taken for the site's, our own would call itself for ever."""
    if (theirs := conf.get(Setting(key))) and Path(theirs).name == _SCRIPTS[key]:
        raise MulliganError(
            f"{key} is {theirs}, but {conf.path} has lost the `# mulligan set {key}` comment that says what it was. "
            f"Put that comment back, or set {key} to your own script or to none."
        )
    return theirs


def hook_files(conf_path: Path) -> list[Path]:
    return sorted({path.with_name(name) for path in (conf_path, conf_path.resolve()) for name in _SCRIPTS.values()})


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

    words = {_PLUGINS.key: "lua", **_SCRIPTS}
    return all((word in " ".join(conf.every(key))) == is_live(key, word) for key, word in words.items())


def review_hooks(live: Mapping[str, str]) -> Finding:
    if "lua" in live.get(_PLUGINS.key, ""):
        return Finding("new batch jobs get the runner")
    fix = "Install Slurm's job_submit/lua plugin, and run `mulligan install` on the controller"
    return Finding("JobSubmitPlugins lacks lua, so jobs have no error policy", fix, of_policies=True)
