# Prometheus alert rules for `mulligan metrics`. docs/monitoring.md describes them.
groups:
  - name: mulligan
    rules:
      - alert: MulliganMetricsStale
        expr: time() - mulligan_collected_timestamp_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "`mulligan metrics` has stopped on {{ $labels.instance }}. Run it by hand to see why."
      - alert: MulliganMetricsMissing
        expr: absent(mulligan_info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No host has mulligan's metrics. Check the controller and its node_exporter.
      - alert: MulliganWatcherDown
        expr: mulligan_watchers_up == 0 and mulligan_watchers_configured > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No watcher works, so only the scheduler's own timers recover jobs. Run `mulligan doctor`.
      - alert: MulliganWatcherMissing
        expr: (mulligan_watchers_up > 0) < mulligan_watchers_configured
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The watcher of one controller does not work. Run `mulligan doctor`.
      - alert: MulliganEtcdDown
        expr: mulligan_etcd_members_up == 0 and mulligan_etcd_members_configured > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: etcd has no majority, so no job is moved. Run `mulligan doctor`.
      - alert: MulliganEtcdMemberDown
        expr: (mulligan_etcd_members_up > 0) < mulligan_etcd_members_configured
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value }} members of etcd answer. Run `mulligan doctor`.
      - alert: MulliganSchedulerDown
        expr: mulligan_scheduler_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The scheduler does not answer on {{ $labels.instance }}.
      - alert: MulliganWorkersLost
        expr: mulligan_workers{state="lost"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} lost worker(s) have not come back. See `mulligan status`."
      - alert: MulliganWorkersNotArmed
        # Hosts that were taken out on purpose are often off too.
        expr: >-
          sum without (state) (mulligan_workers{state=~"silent|unguarded|unarmed"})
          > sum without (state) (mulligan_workers_out{state=~"manual|site"})
          unless (mulligan_paused == 1 or sum without (version, scheduler, mode) (mulligan_info{mode="observe"}))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Failover is not armed on {{ $value }} worker(s). Run `mulligan doctor`.
      - alert: MulliganWorkersDisabled
        expr: mulligan_workers_out{state="disabled"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} worker(s) are disabled for failing jobs. `mulligan status` says why."
      - alert: MulliganBrake
        expr: mulligan_recent_events{event="brake"} > 0
        labels: {severity: critical}
        annotations:
          summary: Many workers fell silent together in the last hour. Check the network and the power.
      - alert: MulliganServiceCrashing
        expr: mulligan_recent_events{event="restart"} >= 3
        labels: {severity: warning}
        annotations:
          summary: Services were restarted {{ $value }} times in an hour. See `mulligan log --since 1h`.
      - alert: MulliganLeftPaused
        expr: mulligan_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: mulligan has been paused for hours. Run `mulligan unpause`.
      - alert: MulliganFilesChanged
        expr: mulligan_files_changed > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: mulligan's lines are missing or out of date on {{ $labels.instance }}. Run `mulligan doctor` there.
      - alert: MulliganKeyExpiring
        expr: mulligan_key_expiry_timestamp_seconds - time() < 60 * 86400
        labels: {severity: warning}
        annotations:
          summary: A key on {{ $labels.instance }} expires within 60 days. `mulligan doctor` names it and the fix.
