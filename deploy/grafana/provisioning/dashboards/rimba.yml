apiVersion: 1
providers:
  - name: rimba
    type: file
    options:
      path: /etc/grafana/dashboards
