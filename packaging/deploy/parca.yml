# Add this to Parca's configuration. pyheapbpf serves only a memory profile, so the other kinds are turned off.
scrape_configs:
  - job_name: pyheapbpf
    scrape_interval: 1m
    static_configs:
      - targets: ["localhost:9464"]
    profiling_config:
      pprof_config:
        memory: {enabled: true, path: /debug/pprof/allocs}
        process_cpu: {enabled: false}
        goroutine: {enabled: false}
        block: {enabled: false}
        mutex: {enabled: false}
