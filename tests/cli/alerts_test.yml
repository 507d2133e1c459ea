rule_files:
  - ../../packaging/deploy/alerts.yml

tests:
  - interval: 1m
    input_series:
      # At its limit at minute 150.
      - series: pyheapbpf_process_headroom_bytes{instance="n:9464", host="n", container_id="leak"}
        values: 1500-10x150
      - series: pyheapbpf_process_headroom_bytes{instance="n:9464", host="n", container_id="level"}
        values: 20+0x150
      - series: pyheapbpf_process_headroom_bytes{instance="n:9464", host="n", container_id="starts"}
        values: _x60 1500-280x5 100+0x84
      - series: pyheapbpf_oom_kills_total{instance="n:9464"}
        values: 0+0x100 1+0x50
    alert_rule_test:
      - {eval_time: 80m, alertname: PythonJobWillReachItsMemoryLimit, exp_alerts: []}
      - {eval_time: 100m, alertname: PythonJobWillReachItsMemoryLimit, exp_alerts: &leak [{
            exp_labels: {severity: warning, instance: "n:9464", host: "n", container_id: leak},
            exp_annotations: {
              summary: A Python job on n will reach its memory limit within an hour.,
              description: "See which lines of code are growing at http://n:9464/"}}]}
      - {eval_time: 120m, alertname: PythonJobWillReachItsMemoryLimit, exp_alerts: *leak}
      - {eval_time: 100m, alertname: PythonProcessWasOOMKilled, exp_alerts: []}
      - eval_time: 105m
        alertname: PythonProcessWasOOMKilled
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n:9464"}
            exp_annotations:
              summary: The kernel has killed a Python process for lack of memory.
              description: See what was using its memory at http://n:9464/
