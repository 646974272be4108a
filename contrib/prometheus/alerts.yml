groups:
  - name: berth
    rules:
      - alert: BerthDown
        expr: up{job="berth"} == 0 or absent(up{job="berth"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The broker does not answer, so nobody gets a lease"

      - alert: BerthOutage
        # The other two causes have alerts of their own below, which name the card.
        expr: berth_outage{cause!~"stuck|no_reading"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nobody can get a lease: {{ $labels.cause }}"
          description: "`berthctl status` says more."

      - alert: BerthLeaseStuck
        expr: berth_leases{state="stuck"} > 0
          unless on (instance, card) berth_card_scheduled == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A lease's memory has not come back on {{ $labels.card }}, so nobody gets the card"
          description: "`berthctl status` names the pool and any holder; `berthctl reclaim` frees it."

      - alert: BerthProbeFailed
        expr: berth_probe_failed == 1
          unless on (instance, card) berth_card_scheduled == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.card }} cannot be read, so nobody gets it"

      - alert: BerthLowHeadroom
        expr: (berth_host_machine_headroom_bytes or berth_host_headroom_bytes)
          < berth_host_headroom_floor_bytes
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Host headroom is {{ $value | humanize1024 }}B, under its floor; APU leases wait"

      - alert: BerthBaselineDrift
        expr: berth_pool_drift_bytes > 256 * 1024 * 1024
          unless on (instance, card) berth_card_scheduled == 0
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
          unless on (instance, card) berth_card_scheduled == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Processes with no lease hold {{ $value | humanize1024 }}B of {{ $labels.pool }} on {{ $labels.card }}"
