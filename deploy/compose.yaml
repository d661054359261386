# A proxy, the hub, a scorer, Redis, Prometheus, Alertmanager and Grafana. Every port is published on loopback only.
#
#   export SPLITVANE_API_KEY=... SPLITVANE_ADMIN_TOKEN=... SPLITVANE_METRICS_TOKEN=...
#   export REDIS_PASSWORD=... GRAFANA_PASSWORD=...
#   docker compose -f deploy/compose.yaml up --build
name: splitvane

x-splitvane: &splitvane
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on: [redis]

services:
  proxy:
    <<: *splitvane
    command: [serve, --role, proxy, --workers, "2"]
    environment:
      SPLITVANE_API_KEY: ${SPLITVANE_API_KEY:?Set it to the key that callers will send}
      REDIS_PASSWORD: ${REDIS_PASSWORD:?Set it to a new password for Redis}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./config:/etc/splitvane:ro", "journal:/data"]
    # http.shutdown_seconds for open streams, and then time for the journal to drain.
    stop_grace_period: 660s

  hub:
    <<: *splitvane
    command: [serve, --role, hub]
    environment:
      SPLITVANE_ADMIN_TOKEN: ${SPLITVANE_ADMIN_TOKEN:?Set it to a token for the dashboard and the API}
      SPLITVANE_METRICS_TOKEN: ${SPLITVANE_METRICS_TOKEN:?Set it to a token for Prometheus}
      REDIS_PASSWORD: ${REDIS_PASSWORD:?Set it to a new password for Redis}
    ports: ["127.0.0.1:8081:8081"]
    volumes: ["./config:/etc/splitvane:ro", "store:/data"]
    stop_grace_period: 60s

  # Optional, as the hub scores by itself when there is none. For more, add `--scale scorer=4`.
  scorer:
    <<: *splitvane
    command: [serve, --role, scorer]
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD:?Set it to a new password for Redis}
    volumes: ["./config:/etc/splitvane:ro"]
    # It has no port for the image's health check to ask.
    healthcheck: {disable: true}
    stop_grace_period: 40s

  # It holds no only copy of anything, so it keeps nothing on disk.
  redis:
    image: redis:7.4-alpine
    user: redis
    command: [sh, -c, 'exec redis-server --save "" --maxmemory 256mb --requirepass "$$REDIS_PASSWORD"']
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD:?Set it to a new password for Redis}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [metrics_token]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.27.0
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set it to a password for the Grafana admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

secrets:
  metrics_token: {environment: SPLITVANE_METRICS_TOKEN}

volumes:
  journal:
  store:
  prometheus:
  alertmanager:
  grafana:
