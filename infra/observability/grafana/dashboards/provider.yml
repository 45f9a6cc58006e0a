apiVersion: 1
providers:
  - { name: fedbus, type: file, options: { path: /etc/grafana/provisioning/dashboards } }
