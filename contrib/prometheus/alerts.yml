groups:
  - name: berth
    rules:
      - alert: BerthLeaseStuck
        expr: berth_leases{state="stuck"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A lease's memory has not come back on {{ $labels.card }}, so nobody gets the card"
          description: "`berthctl status` names the pool and any holder; `berthctl reclaim` frees it."

      - alert: BerthProbeFailed
        expr: berth_probe_failed == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.card }} cannot be read, so nobody gets it"

      - alert: BerthLowHeadroom
        expr: berth_host_headroom_bytes < berth_host_headroom_floor_bytes
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Host headroom is {{ $value | humanize1024 }}B, under its floor; APU leases wait"

      - alert: BerthBaselineDrift
        expr: berth_pool_drift_bytes > 256 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.card }} has leaked {{ $value | humanize1024 }}B of {{ $labels.pool }}, a little each lease"

      - alert: BerthLongWait
        expr: berth_longest_wait_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "A request has waited {{ $value | humanizeDuration }}"
          description: "`berthctl why` says behind whom."

      - alert: BerthLargeStowaway
        expr: berth_pool_stowaway_bytes > 1024 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Processes with no lease hold {{ $value | humanize1024 }}B of {{ $labels.pool }} on {{ $labels.card }}"
