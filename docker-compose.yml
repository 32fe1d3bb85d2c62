# docker compose up: trains the demo model, serves it, and watches it with Prometheus and Grafana.
name: rimba

services:
  train:
    build: {context: ., target: training}
    command: [demo, --no-serve, --models, /models]
    volumes: ["models:/models", "kernels:/cache"]

  rimba:
    build: {context: ., target: serving}
    depends_on:
      train: {condition: service_completed_successfully}
    environment:
      RIMBA_API_KEY:  # passed on if you set it
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/models:ro"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./deploy/prometheus/drift.yml:/etc/prometheus/drift.yml:ro
    configs:
      - {source: rimba_api_key, target: /etc/prometheus/rimba_api_key}
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    # It has no account, and so no password: whoever reaches the port can view, and nobody can edit.
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/rimba.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

configs:
  rimba_api_key:
    content: ${RIMBA_API_KEY:-unset}

volumes:
  models:
  kernels:
  prometheus:
