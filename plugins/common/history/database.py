"""A connection to the history's SQLite file, and that file's layout."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..errors import NoAnswer

FILE_NAME = "history.db"
FORMAT = 1
_ROW_BYTES = 130
"""What an attempt takes on disk beside its report."""
_SCHEMA = f"""
CREATE TABLE attempts (
    family TEXT, owner TEXT, job TEXT, began REAL, run INTEGER, open INTEGER, stored REAL, report BLOB,
    UNIQUE (family, job, owner, began)
);
CREATE INDEX attempts_by_age ON attempts (owner, stored);

CREATE TABLE owners (owner TEXT PRIMARY KEY, bytes INTEGER) WITHOUT ROWID;
CREATE TRIGGER added AFTER INSERT ON attempts BEGIN
    INSERT INTO owners VALUES (new.owner, length(new.report) + {_ROW_BYTES})
    ON CONFLICT (owner) DO UPDATE SET bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER changed AFTER UPDATE ON attempts BEGIN
    UPDATE owners SET bytes = bytes + length(new.report) - length(old.report) WHERE owner = new.owner;
END;
CREATE TRIGGER deleted AFTER DELETE ON attempts BEGIN
    UPDATE owners SET bytes = bytes - length(old.report) - {_ROW_BYTES} WHERE owner = old.owner;
    DELETE FROM owners WHERE owner = old.owner AND bytes = 0;
END;

-- `gone` is NULL for as long as the files may exist.
CREATE TABLE files (key TEXT PRIMARY KEY, family TEXT, owner TEXT, job TEXT, gone REAL, kept BLOB);
CREATE INDEX files_by_job ON files (family, job);
CREATE INDEX files_by_age ON files (gone);

CREATE TABLE errands (job TEXT, owner TEXT, run INTEGER, due REAL, errand BLOB, PRIMARY KEY (job, owner, run));
CREATE INDEX errands_by_time ON errands (due);
PRAGMA user_version = {FORMAT};
"""
_opening = threading.Lock()


def check_file(path: Path) -> None:
    """From another process, so it changes nothing. Raises NoAnswer if the file does not open."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as sql:
            sql.execute("SELECT count(*) FROM sqlite_master").fetchall()
    except sqlite3.Error as error:
        raise NoAnswer(f"{path}: {error}") from None


class Database:
    """Opened at first use, so that a damaged file stops nothing else."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._open()
                with self._connection:
                    yield self._connection
            except (sqlite3.Error, OSError) as error:
                raise NoAnswer(f"{self._path}: {error}") from None

    def _open(self) -> sqlite3.Connection:
        with _opening:
            if not self._path.exists():  # closing a second descriptor would drop SQLite's locks on the file
                os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
            connection = sqlite3.connect(self._path, check_same_thread=False)
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if not found:
                connection.executescript(f"BEGIN; {_SCHEMA} COMMIT")
            elif found != FORMAT:
                connection.close()
                raise sqlite3.DatabaseError(f"a newer mulligan wrote it (format {found}). Upgrade this one")
            return connection
