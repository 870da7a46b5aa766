"""Changes a host's files all together or not at all, whatever ends the command."""

import difflib
import fcntl
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
from msgspec import Struct

from ..common.door import Door
from ..common.errors import MulliganError
from ..common.files import replace_file
from ..common.notebook import Notebook
from ..common.paths import STATE_DIR

Changes = Mapping[Path, bytes | None]
"""In the order of writing, such that a daemon can start after any of them. None deletes the file."""
JOURNAL = STATE_DIR / "unfinished-install.json"
_FORMAT = 1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Edit(Struct, frozen=True):
    path: str
    before: bytes | None
    after: bytes | None


class _Journal(Struct):
    format: int = _FORMAT
    edits: list[_Edit] = []


class Editor:
    """Use it in a `with`, which first undoes what a killed run has left."""

    def __init__(self, door: Door, journal: Path = JOURNAL) -> None:
        self._door, self._file, self._journal = door, journal, Notebook(journal, _Journal)
        self._lock: int | None = None
        self.interrupted = False
        """The last run did not finish, so the daemons may have other settings than the files."""

    def __enter__(self) -> "Editor":
        if not self._door.dry_run:
            self._file.parent.mkdir(0o711, parents=True, exist_ok=True)
            self._lock = os.open(self._file.parent, os.O_RDONLY)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.__exit__()
                raise MulliganError("Another `mulligan install` or `uninstall` runs on this host.") from None
        if self._file.exists():
            if (journal := self._journal.load()).format != _FORMAT:
                raise MulliganError(f"A later version of mulligan left {self._file}. Run its `install` once more.")
            click.echo("The last run did not finish. Its changes are undone first.")
            self.interrupted = True
            self._undo(journal.edits)
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock is not None:
            os.close(self._lock)

    @contextmanager
    def applying(
        self, changes: Changes, reload: Callable[[], None], confirm: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """If `confirm` or the block fails or is interrupted, the files are put back.

        The block may have told the daemons, so `reload` then has them read the files again.
        """
        edits = [_Edit(str(path), read(path), content) for path, content in changes.items()]
        if self._door.dry_run:
            for edit in edits:
                if edit.after is not None:  # a removal is one line, so that it hides no edit of the site's files
                    click.echo(diff(edit.path, edit.before, edit.after), nl=False)
                self._write(edit.path, edit.after)
            yield
            return
        told = self.interrupted
        with _on_stop_signals(_interrupt):
            try:
                if edits:
                    self._journal.save(_Journal(edits=edits))
                for edit in edits:
                    self._write(edit.path, edit.after)
                confirm()
                told = True
                yield
            except BaseException as error:
                if not edits:
                    raise
                with _on_stop_signals(signal.SIG_IGN):
                    outcome = self._roll_back(edits, reload if told else lambda: None)
                if isinstance(error, MulliganError | OSError):
                    raise MulliganError(f"{str(error).rstrip('.')}. {outcome}") from None
                click.echo(outcome, err=True)
                raise
            self._file.unlink(missing_ok=True)

    def _roll_back(self, edits: list[_Edit], reload: Callable[[], None]) -> str:
        try:
            self._undo(edits)
            reload()
        except (MulliganError, OSError) as error:
            return f"The rollback did not finish ({error}). The next `mulligan install` or `uninstall` finishes it."
        self._file.unlink(missing_ok=True)
        return "The scheduler's files are as they were."

    def _undo(self, edits: list[_Edit]) -> None:
        for edit in reversed(edits):
            # A new hook stays: a daemon that shares this folder may have learnt its name. So does a later edit.
            is_new_hook = edit.before is None and _is_program(edit.after)
            if read(Path(edit.path)) == edit.after and not is_new_hook:
                self._write(edit.path, edit.before, "put back")

    def _write(self, name: str, content: bytes | None, why: str = "write") -> None:
        if content is None:
            self._door.act(name, "remove", partial(Path(name).unlink, missing_ok=True))
        else:
            self._door.act(name, why, partial(replace_file, Path(name), content, mode_of(content)))


def pending(files: Changes) -> dict[Path, bytes | None]:
    return {path: content for path, content in files.items() if read(path) != content}


def read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def mode_of(content: bytes) -> int:
    return 0o755 if _is_program(content) else 0o644


def diff(name: str, before: bytes | None, after: bytes | None) -> str:
    old, new = ((text or b"").decode(errors="replace").splitlines() for text in (before, after))
    return "".join(f"{line}\n" for line in difflib.unified_diff(old, new, name, name, lineterm=""))


def _is_program(content: bytes | None) -> bool:
    return (content or b"").startswith(b"#!")


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


@contextmanager
def _on_stop_signals(handler: Callable[..., None] | signal.Handlers) -> Iterator[None]:
    """One that is ignored, as under nohup, stays so."""
    heard = (number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN)
    before = {number: signal.signal(number, handler) for number in heard}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)
