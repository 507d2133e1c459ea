groups:
  - name: pyheapbpf
    rules:
      # The trend is fitted to the lowest headroom in each ten minutes, so a spike counts and the recovery after it does
      # not. Memory also grows quickly while a job starts, so the alert ignores containers less than 50 minutes old.
      - alert: PythonJobWillReachItsMemoryLimit
        expr: |
          min by (instance, host, container_id) (
            predict_linear(min_over_time(pyheapbpf_process_headroom_bytes[10m])[40m:1m], 3600) < 0
            and pyheapbpf_process_headroom_bytes
            and pyheapbpf_process_headroom_bytes offset 50m
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A Python job on {{ $labels.host }} will reach its memory limit within an hour.
          description: See which lines of code are growing at http://{{ $labels.instance }}/

      - alert: PythonProcessWasOOMKilled
        expr: increase(pyheapbpf_oom_kills_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The kernel has killed a Python process for lack of memory.
          description: See what was using its memory at http://{{ $labels.instance }}/
