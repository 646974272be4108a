# For `promtool test rules`: gpu0 is just short of each alert, and gpu1 just over it. gpu2
# is over it too, but is not scheduled.
rule_files: [../../contrib/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="berth"}', values: 1x20}
      - {series: 'berth_outage{cause="state"}', values: 0x20}
      - {series: 'berth_card_scheduled{card="gpu1"}', values: 1x20}
      - {series: 'berth_card_scheduled{card="gpu2"}', values: 0x20}
      - {series: 'berth_probe_failed{card="gpu2"}', values: 1x20}
      - {series: 'berth_pool_drift_bytes{card="gpu2"}', values: 268435457x20}
      - {series: 'berth_pool_stowaway_bytes{card="gpu2"}', values: 1073741825x20}
      - {series: 'berth_leases{card="gpu0",state="releasing"}', values: 1x20}
      - {series: 'berth_leases{card="gpu1",state="stuck"}', values: 1x20}
      - {series: 'berth_probe_failed{card="gpu0"}', values: 0x20}
      - {series: 'berth_probe_failed{card="gpu1"}', values: 1x20}
      - {series: 'berth_host_headroom_bytes{card="gpu0"}', values: 2048x20}
      - {series: 'berth_host_headroom_bytes{card="gpu1"}', values: 2047x20}
      - {series: 'berth_host_headroom_floor_bytes{card="gpu0"}', values: 2048x20}
      - {series: 'berth_host_headroom_floor_bytes{card="gpu1"}', values: 2048x20}
      - {series: 'berth_pool_drift_bytes{card="gpu0"}', values: 268435456x20}
      - {series: 'berth_pool_drift_bytes{card="gpu1"}', values: 268435457x20}
      - {series: 'berth_longest_wait_seconds{card="gpu0"}', values: 3600x20}
      - {series: 'berth_longest_wait_seconds{card="gpu1"}', values: 3601x20}
      - {series: 'berth_pool_stowaway_bytes{card="gpu0"}', values: 1073741824x20}
      - {series: 'berth_pool_stowaway_bytes{card="gpu1"}', values: 1073741825x20}
    promql_expr_test:
      - expr: count by (card) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{card="gpu1"}', value: 6}]

  - interval: 1m
    input_series:
      - {series: 'up{job="berth",instance="down"}', values: 0x20}
      - {series: 'berth_outage{cause="no_card",instance="a"}', values: 1x20}
      - {series: 'berth_outage{cause="host_ram",instance="b"}', values: 1x20}
      - {series: 'berth_outage{cause="state",instance="c"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="BerthDown"}', value: 1}
          - {labels: '{alertname="BerthOutage"}', value: 3}
