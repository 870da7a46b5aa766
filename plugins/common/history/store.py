"""The history, in SQLite on the controller."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import NoAnswer
from ..policy.blame import Strike
from ..policy.job_ids import family_of
from .records import Errand, Kept, Report, Story

Row = TypeVar("Row")
FORMAT = 1
MAX_ATTEMPTS_AN_OWNER = 2_000_000
_SCHEMA = f"""
CREATE TABLE attempts (
    family TEXT, owner TEXT, job TEXT, began REAL, run INTEGER, open INTEGER, stored REAL, report BLOB,
    PRIMARY KEY (family, job, owner, began)
) WITHOUT ROWID;
CREATE INDEX attempts_by_age ON attempts (owner, stored);
CREATE TABLE files (key TEXT PRIMARY KEY, family TEXT, owner TEXT, job TEXT, settled INTEGER, kept BLOB);
CREATE INDEX files_by_job ON files (family, job);
CREATE TABLE errands (job TEXT, owner TEXT, run INTEGER, due REAL, errand BLOB, PRIMARY KEY (job, owner, run));
PRAGMA user_version = {FORMAT};
"""
_encode = msgspec.json.encode


class History:
    """Opened at first use, so that a damaged file stops nothing else."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def add(self, reports: Iterable[Report], now_s: float) -> None:
        """A report can come twice. An end replaces a start, and the clerk's guess replaces no end."""
        rows = [
            (
                family_of(r.job),
                r.owner,
                r.job,
                r.began,
                r.run,
                r.ended is None,
                now_s,
                _encode(r),
                r.code is not None or r.blame == "host",
            )
            for r in reports
        ]
        with self._transaction() as sql:
            sql.executemany(
                "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (family, job, owner, began) "
                "DO UPDATE SET open = excluded.open, report = excluded.report WHERE open OR ?",
                rows,
            )

    def blame_host(self, job: str, runs: range, why: str, now_s: float) -> None:
        """For the attempts of these runs whose runner reported no end."""
        query = "SELECT report FROM attempts WHERE family = ? AND job = ? AND run >= ? AND run < ?"
        reports = self._read(Report, query, family_of(job), job, runs.start, runs.stop)
        unfinished = [report for report in reports if report.code is None and report.blame != "host"]
        self.add(
            (msgspec.structs.replace(r, ended=now_s, blame="host", why=why, next="requeue") for r in unfinished), now_s
        )

    def blame_limit(self, errand: Errand) -> None:
        """For the attempt whose runner died with it, and so could not say why."""
        where, key = "family = ? AND job = ? AND owner = ?", (family_of(errand.job), errand.job, errand.owner)
        for report in self._read(Report, f"SELECT report FROM attempts WHERE {where} AND run = ?", *key, errand.run):
            if report.code is None and report.blame == "scheduler":
                blamed = _encode(msgspec.structs.replace(report, blame="job", why=errand.limit))
                self._write(f"UPDATE attempts SET report = ? WHERE {where} AND began = ?", blamed, *key, report.began)

    def blame_eaten(self, strike: Strike, why: str) -> bool:
        """For a failure on a host that has since been convicted. True if the job ended with it, and is not yet told."""
        where, key = "family = ? AND job = ? AND owner = ?", (family_of(strike.job), strike.job, strike.owner)
        reports = self._read(Report, f"SELECT report FROM attempts WHERE {where} ORDER BY run, began", *key)
        # Its runner's last report may be on its way, or it may have had no runner.
        failed = [r for r in reports if r.run == strike.run and r.began <= strike.ended_s][-1:]
        for report in (report for report in failed if report.code is not None and report.blame != "host"):
            blamed = _encode(
                msgspec.structs.replace(report, blame="host", why=f"{report.why.partition(';')[0]}; {why}")
            )
            self._write(f"UPDATE attempts SET report = ? WHERE {where} AND began = ?", blamed, *key, report.began)
            return report.next == "end"
        return not reports

    def story(self, job: str, owner: str | None) -> Story:
        """Of one job, or of all in its array or cluster. None is any owner."""
        where, values = (
            "family = ?1 AND (?2 = ?1 OR job = ?2) AND (?3 IS NULL OR owner = ?3)",
            (family_of(job), job, owner),
        )
        return Story(
            self._read(Report, f"SELECT report FROM attempts WHERE {where} ORDER BY job, run, began", *values),
            self._read(Kept, f"SELECT kept FROM files WHERE {where}", *values),
        )

    def keep(self, kept: Kept) -> None:
        row = (kept.key, family_of(kept.job), kept.owner, kept.job, kept.stage == "removed", _encode(kept))
        self._write("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", *row)

    def forget(self, kept: Kept) -> None:
        self._write("DELETE FROM files WHERE key = ?", kept.key)

    def files_of(self, job: str, owner: str) -> list[Kept]:
        query = "SELECT kept FROM files WHERE family = ? AND job = ? AND owner = ?"
        return self._read(Kept, query, family_of(job), job, owner)

    def unsettled_files(self) -> list[Kept]:
        return self._read(Kept, "SELECT kept FROM files WHERE NOT settled")

    def plan(self, errand: Errand, due_s: float | None) -> None:
        """None is done."""
        key = (errand.job, errand.owner, errand.run)
        if due_s is None:
            self._write("DELETE FROM errands WHERE (job, owner, run) = (?, ?, ?)", *key)
        else:
            self._write("INSERT OR REPLACE INTO errands VALUES (?, ?, ?, ?, ?)", *key, due_s, _encode(errand))

    def wake_errands(self, job: str) -> None:
        self._write("UPDATE errands SET due = 0 WHERE job = ?", job)

    def due_errands(self, now_s: float) -> list[Errand]:
        return self._read(Errand, "SELECT errand FROM errands WHERE due <= ? ORDER BY run", now_s)

    def prune(self, before_s: float) -> None:
        """An owner at a time, and in pieces, so that reports and questions get their turn."""
        with self._transaction() as sql:
            owners = [owner for (owner,) in sql.execute("SELECT DISTINCT owner FROM attempts")]
            sql.execute("DELETE FROM files WHERE settled AND family NOT IN (SELECT family FROM attempts)")
        for owner in owners:
            with self._transaction() as sql:
                query = "SELECT stored FROM attempts WHERE owner = ? ORDER BY stored DESC LIMIT 1 OFFSET ?"
                limit_s = max([before_s, *(s for (s,) in sql.execute(query, (owner, MAX_ATTEMPTS_AN_OWNER)))])
            old = "SELECT family, job, owner, began FROM attempts WHERE owner = ? AND stored <= ? LIMIT 5000"
            while self._write(f"DELETE FROM attempts WHERE (family, job, owner, began) IN ({old})", owner, limit_s):
                continue

    def _read(self, kind: type[Row], query: str, *values: object) -> list[Row]:
        with self._transaction() as sql:
            blobs = [blob for (blob,) in sql.execute(query, values)]
        return list(map(msgspec.json.Decoder(kind).decode, blobs))

    def _write(self, statement: str, *values: object) -> int:
        with self._transaction() as sql:
            return sql.execute(statement, values).rowcount

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._open()
                with self._connection:
                    yield self._connection
            except (sqlite3.Error, OSError) as error:
                raise NoAnswer(f"{self._path}: {error}") from None

    def _open(self) -> sqlite3.Connection:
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
