import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from mulligan.cli.main import main

ROOT = Path(__file__).parents[2]
COMPLETE = """
eval "$(mulligan completion bash)"
COMP_WORDS=(mulligan "$@") COMP_CWORD=$#
[[ $(complete -p mulligan) =~ -F\\ ([a-z_]+) ]] && "${BASH_REMATCH[1]}" mulligan
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("words", "offered"),
    [(["stat"], "status"), (["host", "en"], "enable"), (["doctor", "--n"], "--nagios"), (["completion", "z"], "zsh")],
)
def test_bash_completes_commands_options_and_choices(words, offered):
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", COMPLETE, "bash", *words], capture_output=True, env=os.environ | path)
    assert (done.stdout.decode().strip(), done.stderr) == (offered, b"")


def test_version_needs_no_config():
    assert re.fullmatch(r"mulligan, version \d+\.\d+\.\d+\S*\n", invoke("--version").output)


@pytest.mark.parametrize("group", [[], ["host"], ["alert"], ["keys"], ["lease-host"]])
def test_the_list_of_commands_cuts_no_sentence_short(group):
    assert "..." not in invoke(*group, "--help").output.split("Commands:")[1]


def invoke(*words):
    return CliRunner().invoke(main, words, prog_name="mulligan")


def reference(prelude=""):
    code = f"{prelude}\nimport runpy\nrunpy.run_path({str(ROOT / 'scripts/reference')!r})"
    return subprocess.run([sys.executable, "-c", code, "configuration"], capture_output=True, text=True)


def test_the_config_reference_is_current():
    done = reference()
    assert done.stderr == ""
    assert done.stdout == (ROOT / "docs/configuration.md").read_text(), "Run scripts/reference --write"


def test_a_key_with_no_meaning_stops_the_reference():
    done = reference("from mulligan.common.config_meanings import MEANINGS\ndel MEANINGS['alerts.email.tls']")
    assert (done.returncode, "alerts.email.tls" in done.stderr) == (1, True)
