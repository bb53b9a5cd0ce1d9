# For `promtool test rules`. Its clock starts at 0.
rule_files: [alerts.yaml]
tests:
  - name: a healthy service raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="rrproto"}', values: 1+0x120}
      - {series: 'rrproto_database_up{job="rrproto"}', values: 1+0x120}
      - {series: 'rrproto_job_failing{job="rrproto", job_name="cut a round"}', values: 0+0x120}
      - {series: 'rrproto_round_overdue_seconds{job="rrproto", task="poll"}', values: 30+0x120}
      - {series: 'rrproto_last_sync_timestamp_seconds{job="rrproto"}', values: 0+60x120}
      - {series: 'rrproto_events_total{job="rrproto", event="refused_round_closed"}', values: 0+5x120}
      - {series: 'rrproto_events_total{job="rrproto", event="rounds_withheld"}', values: 1+0x120}
      - {series: 'rrproto_certificate_expiry_timestamp_seconds{job="rrproto"}', values: 9000000+0x120}
      - {series: 'rrproto_budget_used_ratio{job="rrproto", budget="default"}', values: 0.5+0x120}
      - {series: 'rrproto_rounds_set_aside{job="rrproto", task="poll"}', values: 0+0x120}
      - {series: 'rrproto_batches_set_aside{job="rrproto", task="poll"}', values: 0+0x120}
      - {series: 'rrproto_client_certificate_expiry_timestamp_seconds{job="rrproto"}', values: 9000000+0x120}
      - {series: 'rrproto_budget_runs_out_timestamp_seconds{job="rrproto", task="daily"}', values: 9000000+0x120}
      - {series: 'rrproto_signed_until_timestamp_seconds{job="rrproto", task="daily"}', values: 1200000+0x120}
      - {series: 'rrproto_window_refused{job="rrproto", task="daily"}', values: 0+0x120}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2h, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="rrproto"}', values: 0+0x120}
      - {series: 'rrproto_database_up{job="rrproto"}', values: 0+0x120}
      - {series: 'rrproto_job_failing{job="rrproto", job_name="cut a round"}', values: 1+0x120}
      - {series: 'rrproto_round_overdue_seconds{job="rrproto", task="poll"}', values: 0+60x120}
      - {series: 'rrproto_last_sync_timestamp_seconds{job="rrproto"}', values: 0+0x120}
      - {series: 'rrproto_events_total{job="rrproto", event="refused_round_closed"}', values: 0+600x120}
      - {series: 'rrproto_events_total{job="rrproto", event="rounds_withheld"}', values: _x110 1+0x10}
      - {series: 'rrproto_certificate_expiry_timestamp_seconds{job="rrproto"}', values: 86400+0x120}
      - {series: 'rrproto_budget_used_ratio{job="rrproto", budget="default"}', values: 0.95+0x120}
      - {series: 'rrproto_rounds_set_aside{job="rrproto", task="poll"}', values: 1+0x120}
      - {series: 'rrproto_batches_set_aside{job="rrproto", task="poll"}', values: 1+0x120}
      - {series: 'rrproto_client_certificate_expiry_timestamp_seconds{job="rrproto"}', values: 86400+0x120}
      - {series: 'rrproto_budget_runs_out_timestamp_seconds{job="rrproto", task="daily"}', values: 1200000+0x120}
      - {series: 'rrproto_signed_until_timestamp_seconds{job="rrproto", task="daily"}', values: 86400+0x120}
      - {series: 'rrproto_window_refused{job="rrproto", task="daily"}', values: 1+0x120}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 2h
        exp_samples: [{labels: "{}", value: 15}]
