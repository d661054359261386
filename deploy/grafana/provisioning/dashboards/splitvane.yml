apiVersion: 1
providers:
  - name: splitvane
    type: file
    options:
      path: /var/lib/grafana/dashboards
