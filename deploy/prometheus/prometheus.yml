global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - alerts.yml
  - drift.yml

scrape_configs:
  - job_name: rimba
    # A service that has no API key ignores this.
    authorization:
      credentials_file: rimba_api_key
    # List each replica, never a load balancer: a replica reports its own workers only.
    static_configs:
      - targets: ["rimba:8000"]
