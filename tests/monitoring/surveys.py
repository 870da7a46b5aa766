"""Surveys of clusters that are too large or too broken to boot."""

from msgspec.structs import replace

from mulligan.cli.survey import Survey, WorkerState, out_of_service

MEMBERS = [f"https://{host}:7379" for host in ("head", "login1", "login2")]


def survey_of(count=3, odd=(), reasons=None, **changes):
    workers = {f"n{number}": WorkerState(f"n{number}", "armed", "", 3) for number in range(1, count + 1)}
    workers |= {worker.name: worker for worker in odd}
    out = out_of_service(reasons or {})
    well = Survey("enforce", True, "", "", dict.fromkeys(MEMBERS, ""), list(workers.values()), out, "", 1, 1)
    return replace(well, **changes)


def members_down(count):
    return {url: f"{url} refused the connection" if index < count else "" for index, url in enumerate(MEMBERS)}
