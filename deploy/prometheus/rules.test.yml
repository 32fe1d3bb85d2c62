# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [alerts.yml, drift.yml]
evaluation_interval: 1m

tests:
  - name: a replica that stops answering, but not one missed scrape
    interval: 1m
    input_series:
      - {series: 'up{job="rimba", instance="a"}', values: 1 0 1 1 1 1 1}
      - {series: 'up{job="rimba", instance="b"}', values: 1 1 1 0 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: RimbaDown}
      - eval_time: 5m
        alertname: RimbaDown
        exp_alerts:
          - exp_labels: {severity: critical, job: rimba, instance: b}
            exp_annotations:
              summary: Rimba can't be scraped at b.
              remedy: &down Check that it runs, and that Prometheus has its API key.

  - name: no replica at all
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 2m
        alertname: RimbaDown
        exp_alerts:
          - exp_labels: {severity: critical, job: rimba}
            exp_annotations: {summary: Rimba can't be scraped at any address., remedy: *down}

  - name: errors and rejections, but not a few of them, nor failed probes
    interval: 1m
    input_series:
      - {series: 'rimba_requests_total{model="churn", route="predict", status="200"}', values: 0+950x20}
      - {series: 'rimba_requests_total{model="churn", route="predict", status="503"}', values: 0+50x20}
      - {series: 'rimba_requests_total{model="price", route="infer", status="200"}', values: 0+795x20}
      - {series: 'rimba_requests_total{model="price", route="infer", status="400"}', values: 0+200x20}
      - {series: 'rimba_requests_total{model="price", route="infer", status="503"}', values: 0+5x20}
      - {series: 'rimba_requests_total{model="price", route="health", status="503"}', values: 0+900x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: RimbaErrors}
      - eval_time: 15m
        alertname: RimbaErrors
        exp_alerts:
          - exp_labels: {severity: critical, model: churn}
            exp_annotations:
              summary: 5% of the requests to churn fail.
              remedy: rimba_refusals_total gives the reason. If it is overload, add replicas.
      - eval_time: 15m
        alertname: RimbaRejections
        exp_alerts:
          - exp_labels: {severity: warning, model: price}
            exp_annotations:
              summary: 20% of the requests to price are rejected.
              remedy: A caller may have changed what it sends. rimba_refusals_total gives the reason.

  - name: a slow model beside a fast one
    interval: 1m
    input_series:
      - {series: 'rimba_request_duration_seconds_bucket{model="churn", route="predict", le="0.25"}', values: 0+90x20}
      - {series: 'rimba_request_duration_seconds_bucket{model="churn", route="predict", le="0.5"}', values: 0+100x20}
      - {series: 'rimba_request_duration_seconds_bucket{model="churn", route="predict", le="+Inf"}', values: 0+100x20}
      - {series: 'rimba_request_duration_seconds_bucket{model="price", route="predict", le="0.25"}', values: 0+100x20}
      - {series: 'rimba_request_duration_seconds_bucket{model="price", route="predict", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: RimbaSlow}
      - eval_time: 15m
        alertname: RimbaSlow
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: The 99th percentile latency of churn is 475ms.
              remedy: If rimba_queue_duration_seconds is most of it, add CPUs; if not, look for larger requests.

  - name: a failed load, for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'rimba_model_last_load_failure_timestamp_seconds{model="churn"}', values: _ _ 120+0x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: RimbaLoadFailed}
      - eval_time: 2m
        alertname: RimbaLoadFailed
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: A version of churn failed to load.
              remedy: The log and /v1/models give the cause. Publish or copy the version again.
      - {eval_time: 18m, alertname: RimbaLoadFailed}

  - name: drift that lasts, but not a burst or a mild shift
    interval: 1m
    input_series:
      - {series: 'rimba_feature_drift{model="churn", feature="age"}', values: 0.4+0x20}
      - {series: 'rimba_feature_drift{model="churn", feature="plan"}', values: 0.2+0x20}
      - {series: 'rimba_feature_drift{model="churn", feature="city"}', values: 0+0x12 0.9+0x7}
      - {series: 'rimba_prediction_drift{model="churn"}', values: 0.3+0x20}
      - {series: 'rimba_prediction_drift{model="price"}', values: 0.05+0x20}
    alert_rule_test:
      - eval_time: 18m
        alertname: RimbaFeatureDrift
        exp_alerts:
          - exp_labels: {severity: warning, model: churn, feature: age}
            exp_annotations:
              summary: age has drifted from what churn was trained on.
              remedy: Check the feature's source. If the change is real, retrain on recent rows.
      - eval_time: 18m
        alertname: RimbaPredictionDrift
        exp_alerts:
          - exp_labels: {severity: warning, model: churn}
            exp_annotations:
              summary: The predictions of churn have drifted from those in training.
              remedy: rimba_feature_drift shows which features moved.

  - name: two replicas that each see one bin make one distribution
    interval: 1m
    input_series:
      - {series: 'rimba_feature_bin_rows_total{instance="a", model="m", version="1", feature="x", bin="0"}', values: 0+90x20}
      - {series: 'rimba_feature_bin_rows_total{instance="b", model="m", version="1", feature="x", bin="1"}', values: 0+10x20}
      - {series: 'rimba_feature_bin_training_ratio{instance="a", model="m", version="1", feature="x", bin="0"}', values: 0.5+0x20}
      - {series: 'rimba_feature_bin_training_ratio{instance="b", model="m", version="1", feature="x", bin="1"}', values: 0.5+0x20}
    promql_expr_test:
      - {eval_time: 3m, expr: "feature:rimba_drift:psi1h"}  # under 500 rows
      - eval_time: 20m
        expr: round(100 * feature:rimba_drift:psi1h)
        exp_samples:  # 0.4 ln(0.9 / 0.5) - 0.4 ln(0.1 / 0.5)
          - {labels: '{model="m", version="1", feature="x"}', value: 88}
