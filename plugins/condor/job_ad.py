"""The names that the runner, the transform and the commands share. Every job loads this, so it imports nothing."""

MARK = "MulliganRunner"
"""The transform sets it on the jobs that the runner may act on."""
NEXT = "ChirpMulliganNext"
RUN = "ChirpMulliganRun"
"""The JobCurrentStartDate of the run that wrote the others. Their values outlive it."""
WHY = "ChirpMulliganWhy"
FAILURES = "ChirpMulliganFailures"
AVOID = "ChirpMulliganAvoid"
AVOID_UNTIL = "ChirpMulliganAvoidUntil"
REASON = "MulliganReason"
"""In a slot's ad: why it takes no jobs."""
ARCHIVE = ".mulligan.tar"
"""The job's checkpoint, which HTCondor carries to the spool and to the next host."""
CHECKPOINT_SIGNAL = 63
VERDICT_SIGNALS = {"requeue": 62, "retain": 61}
"""The runner dies of these real-time signals. Unlike Chirp's updates, an exit outlasts a restart of the schedd."""
LIMIT_HOLDS = {34: "JobOutOfResources", 46: "JobDurationExceeded", 47: "JobExecuteExceeded"}


def read_ad(text: str) -> dict[str, str]:
    """By name in lower case. A string loses its quotes, and an expression stays as text."""
    ad = {}
    for line in text.split("\n"):  # a string can hold the other marks at which `splitlines` breaks
        name, _, value = line.partition(" = ")
        ad[name.lower()] = value[1:-1].replace('\\"', '"') if value[:1] == '"' else value
    return ad


def is_one_of_many(ad: dict[str, str]) -> bool:
    return ad.get("procid", "0") != "0" or ad.get("totalsubmitprocs", "1") != "1"
