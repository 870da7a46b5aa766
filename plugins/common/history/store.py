"""The history, on the controller. No call's work grows with the attempts of other jobs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from ..calls.reports import Errand, Kept, Report
from ..errors import NoAnswer
from ..policy.blame import Strike
from ..policy.job_ids import family_of, task_ranges
from ..sizes import show_size
from .database import Database

Row = TypeVar("Row")
MAX_STORY_BYTES = 32 * 2**20
_PIECE = 500
_encode = msgspec.json.encode


class History:
    def __init__(self, path: Path) -> None:
        self._main = Database(path)
        # A connection each, so that a long read holds up no report.
        self._stories, self._sweeps = Database(path), Database(path)

    def add(self, reports: Iterable[Report], now_s: float) -> None:
        """A report can come twice. An end replaces a start, and the clerk's guess replaces no end."""
        rows = [
            (family_of(r.job), r.owner, r.job, r.began, r.run, r.ended is None, now_s, _encode(r), _is_final(r))
            for r in reports
        ]
        if not rows:
            return
        with self._main.transaction() as sql:
            sql.executemany(
                "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (family, job, owner, began) "
                "DO UPDATE SET open = excluded.open, report = excluded.report WHERE open OR ?",
                rows,
            )

    def blame_host(self, job: str, runs: range, why: str, now_s: float) -> None:
        """For the attempts of these runs whose runner reported no end."""
        unfinished = (report for report in self._attempts(job) if report.run in runs and not _is_final(report))
        self.add((replace(r, ended=now_s, blame="host", why=why, next="requeue") for r in unfinished), now_s)

    def blame_limit(self, errand: Errand) -> None:
        """For the attempt whose runner died with it, and so could not say why."""
        for report in self._attempts(errand.job):
            if (report.owner, report.run, report.code, report.blame) == (errand.owner, errand.run, None, "scheduler"):
                self._correct(replace(report, blame="job", why=errand.limit))

    def blame_eaten(self, strike: Strike, why: str) -> bool:
        """For a failure on a host that has since been convicted. True if the job ended with it, and is not yet told."""
        reports = [report for report in self._attempts(strike.job) if report.owner == strike.owner]
        # Its runner's last report may be on its way, or it may have had no runner.
        failed = [r for r in reports if r.run == strike.run and r.began <= strike.ended_s][-1:]
        for report in (report for report in failed if report.code is not None and report.blame != "host"):
            self._correct(replace(report, blame="host", why=f"{report.why.partition(';')[0]}; {why}"))
            return report.next == "end"
        return not reports

    def story(self, job: str, owner: str | None) -> msgspec.Raw:
        """A Story as JSON, of one job, some tasks, or all in an array or cluster. None is any owner.

        SQLite joins it. Decoding a large array's here would hold the interpreter, and so delay a failover.
        """
        where, values = _naming(job)
        where, values = f"{where} AND owner = coalesce(?, owner)", [*values, owner]
        tables = {"attempts": "report", "files": "kept"}
        with self._stories.transaction() as sql:

            def join(total: str) -> list[Any]:
                queries = (
                    f"SELECT {total.format(column)} FROM {name} WHERE {where}" for name, column in tables.items()
                )
                return [sql.execute(query, values).fetchone()[0] for query in queries]

            if sum(join("total(length({}))")) > MAX_STORY_BYTES:
                raise NoAnswer(f"job {job} has over {show_size(MAX_STORY_BYTES)} of it. Name fewer of its jobs")
            attempts, files = join("CAST(coalesce(group_concat({}), '') AS BLOB)")
        return msgspec.Raw(b'{"attempts":[%b],"files":[%b]}' % (attempts, files))

    def keep(self, kept: Kept) -> None:
        gone_s = kept.until_s if kept.stage == "removed" else None
        row = (kept.key, family_of(kept.job), kept.owner, kept.job, gone_s, _encode(kept))
        self._write("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", *row)

    def forget(self, kept: Kept) -> None:
        self._write("DELETE FROM files WHERE key = ?", kept.key)

    def files_of(self, job: str, owner: str) -> list[Kept]:
        query = "SELECT kept FROM files WHERE family = ? AND job = ? AND owner = ?"
        return _read(self._main, Kept, query, family_of(job), job, owner)

    def unsettled_files(self) -> list[Kept]:
        return _read(self._sweeps, Kept, "SELECT kept FROM files WHERE gone IS NULL")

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
        return _read(self._main, Errand, "SELECT errand FROM errands WHERE due <= ? ORDER BY run", now_s)

    def next_errand_s(self) -> float | None:
        with self._main.transaction() as sql:
            due_s: float | None = sql.execute("SELECT min(due) FROM errands").fetchone()[0]
        return due_s

    def prune(self, before_s: float, max_bytes: int) -> bool:
        """One small piece, so that reports get their turn. False once nothing is left to prune.

        Room is taken from the owner who has the most, so a flood costs no one else their history.
        """
        aged = "SELECT attempts.rowid FROM owners CROSS JOIN attempts USING (owner) WHERE stored <= ?"
        surplus = (
            "SELECT rowid FROM attempts WHERE owner = "
            "(SELECT owner FROM owners WHERE (SELECT sum(bytes) FROM owners) > ? ORDER BY bytes DESC) ORDER BY stored"
        )
        pieces = [
            ("attempts", aged, before_s),
            ("attempts", surplus, max_bytes),
            ("files", "SELECT rowid FROM files WHERE gone <= ?", before_s),
        ]
        return any(
            self._write(f"DELETE FROM {table} WHERE rowid IN ({rows} LIMIT {_PIECE})", limit)
            for table, rows, limit in pieces
        )

    def _attempts(self, job: str) -> list[Report]:
        query = "SELECT report FROM attempts WHERE family = ? AND job = ? ORDER BY run, began"
        return _read(self._main, Report, query, family_of(job), job)

    def _correct(self, report: Report) -> None:
        key = (family_of(report.job), report.job, report.owner, report.began)
        statement = "UPDATE attempts SET report = ? WHERE (family, job, owner, began) = (?, ?, ?, ?)"
        self._write(statement, _encode(report), *key)

    def _write(self, statement: str, *values: object) -> int:
        with self._main.transaction() as sql:
            return sql.execute(statement, values).rowcount


def _read(database: Database, kind: type[Row], query: str, *values: object) -> list[Row]:
    with database.transaction() as sql:
        rows = sql.execute(query, values).fetchall()
    decoder = msgspec.json.Decoder(kind)
    return [decoder.decode(blob) for (blob,) in rows]


def _is_final(report: Report) -> bool:
    return report.code is not None or report.blame == "host"


def _naming(job: str) -> tuple[str, list[object]]:
    """The condition for the rows that an id names, and its values."""
    family = family_of(job)
    if ranges := task_ranges(job):
        within = " OR ".join(["CAST(substr(job, length(family) + 2) AS INTEGER) BETWEEN ? AND ?"] * len(ranges))
        return f"family = ? AND job != family AND ({within})", [family, *(end for ends in ranges for end in ends)]
    return ("family = ?", [family]) if job == family else ("family = ? AND job = ?", [family, job])
