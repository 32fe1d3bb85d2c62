# The population stability index of the last hour over all replicas, from the bin counters.
# It is the plain index: rimba_feature_drift also takes off the noise of sampling.
groups:
  - name: rimba-drift
    rules:
      - record: bin:rimba_feature_rows:increase1h
        expr: sum by (model, version, feature, bin) (increase(rimba_feature_bin_rows_total{part=~"|instant"}[1h]))
      - record: bin:rimba_feature_rows:ratio1h
        expr: |
          bin:rimba_feature_rows:increase1h
            / ignoring (bin) group_left () (sum without (bin) (bin:rimba_feature_rows:increase1h) >= 500)
      - record: bin:rimba_feature_training:ratio
        expr: max by (model, version, feature, bin) (rimba_feature_bin_training_ratio{part=~"|instant"})
      - record: feature:rimba_drift:psi1h
        expr: |
          sum without (bin) (
            (bin:rimba_feature_rows:ratio1h - bin:rimba_feature_training:ratio)
              * ln((bin:rimba_feature_rows:ratio1h + 0.001) / (bin:rimba_feature_training:ratio + 0.001))
          )

      - record: bin:rimba_prediction_rows:increase1h
        expr: sum by (model, version, bin) (increase(rimba_prediction_bin_rows_total[1h]))
      - record: bin:rimba_prediction_rows:ratio1h
        expr: |
          bin:rimba_prediction_rows:increase1h
            / ignoring (bin) group_left () (sum without (bin) (bin:rimba_prediction_rows:increase1h) >= 500)
      - record: bin:rimba_prediction_training:ratio
        expr: max by (model, version, bin) (rimba_prediction_bin_training_ratio)
      - record: prediction:rimba_drift:psi1h
        expr: |
          sum without (bin) (
            (bin:rimba_prediction_rows:ratio1h - bin:rimba_prediction_training:ratio)
              * ln((bin:rimba_prediction_rows:ratio1h + 0.001) / (bin:rimba_prediction_training:ratio + 0.001))
          )
