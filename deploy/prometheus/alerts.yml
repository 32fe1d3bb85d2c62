groups:
  - name: rimba-alerts
    rules:
      - alert: RimbaDown
        expr: up{job="rimba"} == 0 or absent(up{job="rimba"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Rimba can't be scraped at {{ or $labels.instance "any address" }}.
          remedy: Check that it runs, and that Prometheus has its API key.

      - alert: RimbaErrors
        expr: |
          sum by (model) (rate(rimba_requests_total{route=~"predict|explain|infer|invocations", status=~"5.."}[5m]))
            / sum by (model) (rate(rimba_requests_total{route=~"predict|explain|infer|invocations"}[5m]))
            > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} fail."
          remedy: rimba_refusals_total gives the reason. If it is overload, add replicas.

      - alert: RimbaRejections
        expr: |
          sum by (model) (rate(rimba_requests_total{route=~"predict|explain|infer|invocations", status=~"4.."}[5m]))
            / sum by (model) (rate(rimba_requests_total{route=~"predict|explain|infer|invocations"}[5m]))
            > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ or $labels.model \"unknown models\" }} are rejected."
          remedy: A caller may have changed what it sends. rimba_refusals_total gives the reason.

      - alert: RimbaSlow
        expr: |
          histogram_quantile(0.99, sum by (model, le) (
            rate(rimba_request_duration_seconds_bucket{model!="", route=~"predict|explain|infer|invocations"}[5m])
          )) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The 99th percentile latency of {{ $labels.model }} is {{ $value | humanizeDuration }}.
          remedy: If rimba_queue_duration_seconds is most of it, add CPUs; if not, look for larger requests.

      # By the time of the failure, since a counter that starts at 1 shows no increase.
      - alert: RimbaLoadFailed
        expr: time() - max by (model) (rimba_model_last_load_failure_timestamp_seconds) < 900
        labels: {severity: warning}
        annotations:
          summary: A version of {{ $labels.model }} failed to load.
          remedy: The log and /v1/models give the cause. Publish or copy the version again.

      - alert: RimbaFeatureDrift
        expr: max by (model, feature) (rimba_feature_drift) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} has drifted from what {{ $labels.model }} was trained on."
          remedy: Check the feature's source. If the change is real, retrain on recent rows.

      - alert: RimbaPredictionDrift
        expr: max by (model) (rimba_prediction_drift) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The predictions of {{ $labels.model }} have drifted from those in training.
          remedy: rimba_feature_drift shows which features moved.
