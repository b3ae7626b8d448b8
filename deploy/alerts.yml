# Prometheus alert rules. They take the scrape job to be named gpu-sum.
groups:
  - name: gpu-sum
    rules:
      - alert: GpuSumDown
        expr: up{job="gpu-sum"} == 0 or gpusum_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down or not ready. Its log names the cause."

      - alert: GpuSumRestarting
        # A worker whose GPU fails exits, often before a scrape sees the failure.
        expr: resets(gpusum_requests_total{status="ok"}[30m]) > 2
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Look for GPU errors in its log."

      - alert: GpuSumOverloaded
        expr: >
          sum without (status) (rate(gpusum_requests_total{status="busy"}[5m]))
          / sum without (status) (rate(gpusum_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns over a tenth of requests away. Add workers."

      - alert: GpuSumQueueSlow
        expr: histogram_quantile(0.99, rate(gpusum_queue_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.instance }} wait over half a second for a device."

      - alert: GpuSumDroppingClients
        expr: rate(gpusum_dropped_connections_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping connections: {{ $labels.reason }}."

      - alert: GpuSumConnectionsNearLimit
        expr: gpusum_connections / gpusum_connections_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near limits.connections."

      - alert: GpuSumSharedMemoryNearLimit
        expr: gpusum_shared_memory_bytes / gpusum_shared_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near limits.shared_memory."

      - alert: GpuSumTotalsLost
        expr: gpusum_totals_lost > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost totals. `gpu-sum total list` names them."
