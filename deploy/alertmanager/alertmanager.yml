# As it stands, alerts show on Alertmanager's own page and go nowhere else. Give each receiver an integration.
route:
  receiver: chat
  group_by: [alertname, experiment]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 12h
  routes:
    - matchers: ['severity="critical"']
      receiver: pager
      repeat_interval: 4h

receivers:
  - name: pager
    # pagerduty_configs:
    #   - routing_key_file: /run/secrets/pagerduty_key
  - name: chat
    # slack_configs:
    #   - api_url_file: /run/secrets/slack_url
    #     send_resolved: true
    #     text: "{{ range .Alerts }}{{ .Annotations.summary }} {{ .Annotations.description }}\n{{ end }}"

inhibit_rules:
  # Journals wait whenever the hub or Redis is away.
  - source_matchers: ['alertname=~"SplitvaneHubDown|SplitvaneRedisUnreachable"']
    target_matchers: ['alertname="SplitvaneJournalStuck"']
