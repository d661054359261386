rule_files: [../rules.yml]
evaluation_interval: 1m

tests:
  - name: Each of the hub's alerts fires with it and resolves with it
    interval: 1m
    input_series:
      - {series: 'splitvane_degradation_level{metric="task_success",level="baseline"}', values: _ 0.84 0.84}
      - {series: 'splitvane_degradation_level{metric="task_success",level="current"}', values: _ 0.7641 0.7641}
      - {series: 'splitvane_alert_firing{name="degradation",metric="task_success"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="floor",metric="task_success"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="probe_regression"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="guardrail_harmed",metric="task_success",experiment="tone"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="traffic_stopped"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="replica_outdated"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="calls_abandoned"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="rollback",experiment="tone"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="sample_ratio",experiment="tone"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="feedback_stopped",metric="task_success"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="scorer_failing",metric="quality"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="scorer_lagging",metric="quality"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="probe_failing"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="records_dropped"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="config_rejected"}', values: 0 1 1 0}
      - {series: 'splitvane_alert_firing{name="verdict",experiment="tone"}', values: 0 1 1 0}
    promql_expr_test:
      - {expr: 'ALERTS{alertname!="SplitvaneHubDown"}', eval_time: 0m, exp_samples: []}
      - {expr: 'ALERTS{alertname!="SplitvaneHubDown"}', eval_time: 3m, exp_samples: []}
    alert_rule_test:
      - alertname: SplitvaneDegradation
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, metric: task_success}
            exp_annotations:
              summary: "task_success got worse, from 0.84 to 0.764."
              description: >-
                The dashboard's Health page says since when, in which arms and segments, and shows the worst answers. If
                this is the new normal, run `splitvane accept`.
      - alertname: SplitvaneBelowFloor
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, metric: task_success}
            exp_annotations:
              summary: "task_success has passed its fixed floor."
              description: "The floor is set under [monitor] in the config."
      - alertname: SplitvaneProbeRegression
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Cases that usually pass are failing in the daily probe."
              description: "The dashboard's Health page lists them."
      - alertname: SplitvaneGuardrailHarmed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, metric: task_success, experiment: tone}
            exp_annotations:
              summary: "An arm of tone harms task_success."
              description: "Run `splitvane report tone`, and roll back unless that has happened already."
      - alertname: SplitvaneCallsAbandoned
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Callers are giving up on calls that have not been answered."
              description: "Check whether the model's provider is slow or hangs."
      - alertname: SplitvaneReplicaOutdated
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "A worker does not serve the present plan."
              description: "A rollback or other change has not reached all users. `splitvane report` names the replicas."
      - alertname: SplitvaneTrafficStopped
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No requests are recorded, at an hour that is usually busy."
              description: "Check that callers reach the proxy, and that the proxy reaches the hub."
      - alertname: SplitvaneRolledBack
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, experiment: tone}
            exp_annotations:
              summary: "tone was rolled back automatically."
              description: "Everyone gets control. `splitvane report tone` says why."
      - alertname: SplitvaneSampleRatio
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, experiment: tone}
            exp_annotations:
              summary: "The users of tone are not split as planned."
              description: "Its results cannot be trusted. `splitvane report tone` shows the split."
      - alertname: SplitvaneFeedbackStopped
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, metric: task_success}
            exp_annotations:
              summary: "Feedback on task_success has stopped arriving."
              description: "Check what sends it. A drop in this metric would go unseen."
      - alertname: SplitvaneScorerFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, metric: quality}
            exp_annotations:
              summary: "The scorer quality is failing."
              description: "`splitvane report` gives the reason."
      - alertname: SplitvaneScorerLagging
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, metric: quality}
            exp_annotations:
              summary: "The scorer quality has fallen behind."
              description: "Lower its sample, or raise its limits."
      - alertname: SplitvaneProbeFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The daily probe gave no result, or only part of one."
              description: "`splitvane report` gives the reason."
      - alertname: SplitvaneRecordsDropped
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Records are being lost."
              description: "Keep the hub running, or raise journal.max_megabytes."
      - alertname: SplitvaneConfigRejected
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The edited config is not in force."
              description: "The last good plan is still served. `splitvane check` says what is wrong."
      - alertname: SplitvaneVerdict
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: info, experiment: tone}
            exp_annotations:
              summary: "tone has a verdict."
              description: "Run `splitvane report tone`."

  - name: An alert outlasts a restart of the hub, and a hub that stays down is told of
    interval: 1m
    input_series:
      - {series: 'splitvane_alert_firing{name="degradation",metric="thumbs"}', values: 1 stale}
      - {series: 'splitvane_monitor_last_success_timestamp_seconds', values: 0 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="SplitvaneDegradation"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="SplitvaneDegradation"}', value: 1}
          - {labels: '{alertname="SplitvaneHubDown"}', value: 1}

  - name: A monitor that stops making passes is told of
    interval: 1m
    input_series:
      - {series: 'splitvane_monitor_last_success_timestamp_seconds', values: 0+60x5 300x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SplitvaneMonitorStale"}', value: 1}

  - name: Upstream errors need both a share and a number
    interval: 1m
    input_series:
      - {series: 'splitvane_monitor_last_success_timestamp_seconds', values: 0+60x30}
      - {series: 'splitvane_exchanges_total{experiment="tone",arm="bad",result="ok"}', values: 0+50x30}
      - {series: 'splitvane_exchanges_total{experiment="tone",arm="bad",result="upstream_error"}', values: 0x10 0+20x19}
      - {series: 'splitvane_exchanges_total{experiment="tone",arm="busy",result="ok"}', values: 0+900x30}
      - {series: 'splitvane_exchanges_total{experiment="tone",arm="busy",result="upstream_error"}', values: 0+20x30}
      - {series: 'splitvane_exchanges_total{experiment="tone",arm="quiet",result="upstream_error"}', values: 0x5 1x25}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SplitvaneUpstreamErrors"}', value: 1}

  - name: A webhook is given a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'splitvane_monitor_last_success_timestamp_seconds', values: 0+60x30}
      - {series: 'splitvane_webhook_waiting{channel="slack"}', values: 1x20 0x9}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="SplitvaneWebhookFailing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples: []

  - name: A replica that is cut off is told of as its journal fills
    interval: 1m
    input_series:
      - {series: 'splitvane_monitor_last_success_timestamp_seconds', values: 0+60x30}
      - {series: 'splitvane_replica_redis_up{instance="a"}', values: 1 0x29}
      - {series: 'splitvane_journal_oldest_waiting_seconds{replica="a"}', values: 0+60x30}
      - {series: 'splitvane_journal_bytes{replica="a"}', values: 0+4x20}
      - {series: 'splitvane_journal_limit_bytes{replica="a"}', values: 100x30}
      - {series: 'up{job="splitvane-proxy",instance="b"}', values: 1x14 0x15}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="SplitvaneRedisUnreachable"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SplitvaneRedisUnreachable"}', value: 1}
          - {labels: '{alertname="SplitvaneJournalStuck"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SplitvaneRedisUnreachable"}', value: 1}
          - {labels: '{alertname="SplitvaneJournalStuck"}', value: 1}
          - {labels: '{alertname="SplitvaneJournalFilling"}', value: 1}
          - {labels: '{alertname="SplitvaneReplicaDown"}', value: 1}

  - name: A replica that goes down is told of under any job, and other targets are not
    interval: 1m
    input_series:
      - {series: 'splitvane_monitor_last_success_timestamp_seconds', values: 0+60x20}
      - {series: 'splitvane_replica_workers{job="pods",instance="a"}', values: 1x4 stale}
      - {series: 'up{job="pods",instance="a"}', values: 1x4 0x15}
      - {series: 'up{job="pods",instance="another-app"}', values: 1x4 0x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SplitvaneReplicaDown",instance="a"}', value: 1}
