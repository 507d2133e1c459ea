# A Prometheus configuration that scrapes `pyheapbpf --listen 9464`. On Kubernetes, use prometheus-kubernetes.yml.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pyheapbpf
    scrape_interval: 1m
    static_configs:
      - targets: ["localhost:9464"]
