# The hub decides when an alert fires and resolves, so the first group has no thresholds and no waiting.
# last_over_time keeps an alert open while the hub restarts. Test with: promtool test rules tests/rules.yml
groups:
  - name: splitvane-alerts
    rules:
      - alert: SplitvaneDegradation
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="degradation"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.metric }} got worse{{ with printf `splitvane_degradation_level{metric="%s",level="baseline"}`
            $labels.metric | query }}, from {{ . | first | value | printf "%.3g" }}{{ end }}{{ with printf
            `splitvane_degradation_level{metric="%s",level="current"}` $labels.metric | query }} to {{ . | first |
            value | printf "%.3g" }}{{ end }}.
          description: >-
            The dashboard's Health page says since when, in which arms and segments, and shows the worst answers. If
            this is the new normal, run `splitvane accept`.

      - alert: SplitvaneBelowFloor
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="floor"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.metric }} has passed its fixed floor."
          description: "The floor is set under [monitor] in the config."

      - alert: SplitvaneProbeRegression
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="probe_regression"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Cases that usually pass are failing in the daily probe."
          description: "The dashboard's Health page lists them."

      - alert: SplitvaneGuardrailHarmed
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="guardrail_harmed"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "An arm of {{ $labels.experiment }} harms {{ $labels.metric }}."
          description: >-
            Run `splitvane report {{ $labels.experiment }}`, and roll back unless that has happened already.

      - alert: SplitvaneTrafficStopped
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="traffic_stopped"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "No requests are recorded, at an hour that is usually busy."
          description: "Check that callers reach the proxy, and that the proxy reaches the hub."

      - alert: SplitvaneCallsAbandoned
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="calls_abandoned"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Callers are giving up on calls that have not been answered."
          description: "Check whether the model's provider is slow or hangs."

      - alert: SplitvaneReplicaOutdated
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="replica_outdated"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A worker does not serve the present plan."
          description: "A rollback or other change has not reached all users. `splitvane report` names the replicas."

      - alert: SplitvaneRolledBack
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="rollback"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }} was rolled back automatically."
          description: "Everyone gets control. `splitvane report {{ $labels.experiment }}` says why."

      - alert: SplitvaneSampleRatio
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="sample_ratio"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The users of {{ $labels.experiment }} are not split as planned."
          description: "Its results cannot be trusted. `splitvane report {{ $labels.experiment }}` shows the split."

      - alert: SplitvaneFeedbackStopped
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="feedback_stopped"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Feedback on {{ $labels.metric }} has stopped arriving."
          description: "Check what sends it. A drop in this metric would go unseen."

      - alert: SplitvaneScorerFailing
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="scorer_failing"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The scorer {{ $labels.metric }} is failing."
          description: "`splitvane report` gives the reason."

      - alert: SplitvaneScorerLagging
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="scorer_lagging"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The scorer {{ $labels.metric }} has fallen behind."
          description: "Lower its sample, or raise its limits."

      - alert: SplitvaneProbeFailing
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="probe_failing"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The daily probe gave no result, or only part of one."
          description: "`splitvane report` gives the reason."

      - alert: SplitvaneRecordsDropped
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="records_dropped"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records are being lost."
          description: "Keep the hub running, or raise journal.max_megabytes."

      - alert: SplitvaneConfigRejected
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="config_rejected"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The edited config is not in force."
          description: "The last good plan is still served. `splitvane check` says what is wrong."

      - alert: SplitvaneVerdict
        expr: max by (metric, experiment) (last_over_time(splitvane_alert_firing{name="verdict"}[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.experiment }} has a verdict."
          description: "Run `splitvane report {{ $labels.experiment }}`."

  # What the hub cannot say of itself.
  - name: splitvane-service
    rules:
      - alert: SplitvaneHubDown
        expr: absent(splitvane_monitor_last_success_timestamp_seconds)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The hub does not answer, so nothing watches quality."
          description: "Traffic still flows, and records wait in the journals. Start the hub."

      - alert: SplitvaneMonitorStale
        expr: time() - max(splitvane_monitor_last_success_timestamp_seconds) > 600
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The monitor has made no whole pass for ten minutes."
          description: "Alerts and verdicts are out of date. Look for job_failed in the hub's log."

      - alert: SplitvaneUpstreamErrors
        expr: |
          sum by (experiment, arm) (increase(splitvane_exchanges_total{result="upstream_error"}[10m])) >= 10
          and
          sum by (experiment, arm) (rate(splitvane_exchanges_total{result="upstream_error"}[10m]))
            / sum by (experiment, arm) (rate(splitvane_exchanges_total[10m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of requests fail upstream{{ with $labels.arm }} in the arm {{ . }}{{ end }}."
          description: "The proxy relays each error as it came. Check the model or agent behind it."

      - alert: SplitvaneWebhookFailing
        expr: min by (channel) (splitvane_webhook_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Alerts are not reaching the {{ $labels.channel }} address."
          description: "They are tried again for a day. `splitvane report` gives the reason."

      - alert: SplitvaneJournalFilling
        expr: max by (replica) (splitvane_journal_bytes / splitvane_journal_limit_bytes) > 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The journal of {{ $labels.replica }} is over half full."
          description: "It will soon shed transcripts. Check the hub and Redis."

      - alert: SplitvaneJournalStuck
        expr: max by (replica) (splitvane_journal_oldest_waiting_seconds) > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Records have waited over five minutes on {{ $labels.replica }}."
          description: "Reports and alerts lack them until they arrive. Check the hub and Redis."

      - alert: SplitvaneRedisUnreachable
        expr: count(splitvane_replica_redis_up == 0) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Replicas cannot reach Redis."
          description: "They serve their last plan, so a rollback will not reach them."

      - alert: SplitvaneReplicaDown
        # A replica is known by its own series, so the job may have any name, as under Kubernetes.
        expr: |
          (up == 0 and on (job, instance) last_over_time(splitvane_replica_workers[1d]))
          or up{job="splitvane-proxy"} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "The replica at {{ $labels.instance }} does not answer."
          description: "Its journal keeps its records until it starts again."
