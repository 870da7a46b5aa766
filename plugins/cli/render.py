"""`mulligan install --render DIR`, for hosts whose files belong to Puppet or Ansible."""

import difflib
from collections.abc import Mapping
from pathlib import Path

import click

from ..common.files import claim_folder, replace_file
from .edits import Changes, mode_of


def render_files(target: Path, files: Mapping[Path, bytes], without_us: Changes) -> None:
    """DIR/files has each file at its path. DIR/lines.txt has the edits to those that are the site's own."""
    claim_folder(target)
    lines = []
    for path, content in files.items():
        if (theirs := without_us.get(path)) == content:
            continue
        replace_file(target / "files" / path.absolute().relative_to("/"), content, mode_of(content))
        if theirs is not None:
            old, new = (text.decode(errors="replace").splitlines() for text in (theirs, content))
            lines += [f"In {path}:", *_edits(old, new), ""]
    replace_file(target / "lines.txt", "\n".join(lines or ["No file of the site's changes.", ""]).encode())
    click.echo(
        f"{target / 'files'} has this host's files, and {target / 'lines.txt'} the lines that change in yours.\n"
        "Deploy the new files before those lines. Then `mulligan install` edits nothing, and loads them."
    )


def _edits(old: list[str], new: list[str]) -> list[str]:
    lines = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if tag != "equal":
            lines.append("At the end:" if start == len(old) else f"At line {start + 1}:")
            lines += [*(f"-{line}" for line in old[start:end]), *(f"+{line}" for line in new[new_start:new_end])]
    return lines
