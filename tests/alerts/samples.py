import time

from mulligan.common.alerts.alert import Alert
from mulligan.common.alerts.spool import count_dropped, room_for, write_alert


def spool_alert(folder, alert):
    if room_for(folder, alert.kind):
        write_alert(folder, alert, time.time())
    else:
        count_dropped(folder, alert.kind)


def disabled(host="n2"):
    evidence = ("jobs 811, 812 and 813 failed here within 1 s each", "job 811 then succeeded on n1")
    text = f"{host} takes no more jobs: 3 in a row failed there."
    return Alert("host-disabled", host, text, evidence, f"mulligan host enable {host}")


def spent(job, owner="user1"):
    return Alert("out-of-attempts", str(job), f"Job {job} failed 3 times.", (), f"mulligan explain {job}", owner)
