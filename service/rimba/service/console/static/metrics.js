// Reading /metrics, and turning two scrapes into rates and percentiles.

const SCORING_ROUTES = new Set(["predict", "explain", "infer", "invocations"]);
const SAMPLE = /^(\w+)(?:\{(.*)\})? (\S+)$/s;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/gs;

/** A function from a metric's name to its samples, each an object of labels and `value`. */
export function parse(text) {
  const metrics = new Map();
  for (const line of text.split("\n")) {
    const [, name, labels, value] = SAMPLE.exec(line) ?? [];
    if (!name) continue;
    const sample = { value: Number(value) };
    for (const [, key, escaped] of (labels ?? "").matchAll(LABEL)) {
      sample[key] = escaped.replace(/\\(.)/g, (_, sign) => (sign === "n" ? "\n" : sign));
    }
    if (!metrics.has(name)) metrics.set(name, []);
    metrics.get(name).push(sample);
  }
  return (name) => metrics.get(name) ?? [];
}

export const total = (samples) => samples.reduce((sum, sample) => sum + sample.value, 0);

/** What one scrape says of one model. */
export function reading(scrape, model, seconds) {
  const of = (name) => scrape(name).filter((sample) => sample.model === model);
  const scoring = (name) => of(name).filter((sample) => SCORING_ROUTES.has(sample.route));
  const byFeature = (name) => new Map(of(name).map((sample) => [sample.feature, sample.value]));
  const buckets = new Map();
  for (const { le, value } of scoring("rimba_request_duration_seconds_bucket")) {
    const bound = le === "+Inf" ? Infinity : Number(le);
    buckets.set(bound, (buckets.get(bound) ?? 0) + value);
  }
  const requests = scoring("rimba_requests_total");
  return {
    seconds,
    buckets,
    requests: total(requests),
    errors: total(requests.filter((sample) => sample.status >= 400)),
    rows: total(of("rimba_rows_total")),
    windowRows: total(of("rimba_drift_window_rows")),
    predictionDrift: of("rimba_prediction_drift")[0]?.value,
    drift: byFeature("rimba_feature_drift"),
    missing: byFeature("rimba_feature_missing_total"),
    unseen: byFeature("rimba_feature_unseen_total"),
    outOfRange: byFeature("rimba_feature_out_of_range_total"),
  };
}

/** A point of the charts. A value that can't be known, as after a restart, is undefined. */
export function point(before, now) {
  const drift = now.drift.size ? Math.max(...now.drift.values()) : undefined;
  const known = { seconds: now.seconds, drift, predictionDrift: now.predictionDrift };
  if (!before || now.requests < before.requests) return known;
  const rate = (key) => (now[key] - before[key]) / (now.seconds - before.seconds);
  const buckets = [...now.buckets].map(([bound, count]) => [bound, count - (before.buckets.get(bound) ?? 0)]);
  const [p50, p95, p99] = [0.5, 0.95, 0.99].map((share) => quantile(buckets, share));
  return { ...known, requests: rate("requests"), errors: rate("errors"), rows: rate("rows"), p50, p95, p99 };
}

// Linear within the bucket, as in PromQL's histogram_quantile.
function quantile(buckets, share) {
  const rank = share * (buckets.at(-1)?.[1] ?? 0);
  if (rank <= 0) return undefined;
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, upTo]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return high === Infinity ? low : low + ((high - low) * (rank - below)) / (upTo - below);
}
