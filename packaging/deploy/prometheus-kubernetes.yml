# A Prometheus configuration that scrapes the pods of daemonset.yaml.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pyheapbpf
    scrape_interval: 1m
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [pyheapbpf]
