# Example rules for Prometheus. Every peer reports the whole cluster's queries, so the rules take the highest figure.
groups:
  - name: dunlin
    rules:
      - alert: FeedUnprotected
        expr: min by (feed) (dunlin_feed_protected) == 0
        for: 5m
        annotations:
          summary: "The loss of one more peer could stop the commits of {{ $labels.feed }}"
      - alert: PeerCutOff
        expr: dunlin_feed_spooled_events > 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} spools events, which are on its disk alone"
      - alert: QueriesNotRunning
        expr: max by (state) (dunlin_queries{state=~"failed|suspended|orphaned|retrying"}) > 0
        for: 2m
        annotations:
          summary: "Some queries are {{ $labels.state }}; `dunlin queries` says why"
      - alert: QueryBehind
        expr: max by (query) (dunlin_query_lag_offsets) > 1000000
        for: 5m
        annotations:
          summary: "{{ $labels.query }} is paused, or does not keep up"
      - alert: QueryNoisy
        expr: max by (query) (rate(dunlin_query_results_total[5m])) > 1000
        for: 10m
        annotations:
          summary: "{{ $labels.query }} gives over 1,000 results a second"
      - alert: QueryBusy
        expr: max by (query) (dunlin_query_cores) > 0.5
        for: 10m
        annotations:
          summary: "{{ $labels.query }} takes over half a core"
      - alert: QueryLarge
        expr: max by (query) (dunlin_query_state_bytes) > 2e8
        annotations:
          summary: "{{ $labels.query }} keeps over 200 MB"
      - alert: RowsRejected
        expr: increase(dunlin_rows_rejected_total[10m]) > 0
        annotations:
          summary: "{{ $labels.instance }} gets rows that it cannot read"
