# The host names are the services of deploy/compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: splitvane-hub
    # The hub's SPLITVANE_METRICS_TOKEN.
    authorization:
      credentials_file: /run/secrets/metrics_token
    static_configs:
      - targets: ["hub:8081"]

  # Each replica tells of its own journal, which matters most while the hub is down.
  - job_name: splitvane-proxy
    dns_sd_configs:
      - names: [proxy]
        type: A
        port: 8081
