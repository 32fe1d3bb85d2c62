// The three live charts.

import { byId, html, named, svg } from "./elements.js";
import { compact, duration, number } from "./format.js";

export const SPAN_SECONDS = 120;
// As in rimba.runtime.drift.
const [STABLE, DRIFTED, MIN_ROWS] = [0.1, 0.25, 500];
const [HEIGHT, TOP, BOTTOM, LEFT] = [124, 8, 20, 50];

export const driftTone = (index) => (index > DRIFTED ? "bad" : index >= STABLE ? "warn" : "good");

export function showLive(points, now, measurable) {
  const last = points.at(-1) ?? {};
  const rate = last.requests === undefined ? ["–", "measuring"] : [number(last.requests, 3), "a second"];
  if (last.rows > 1.05 * last.requests) rate[1] += ` · ${compact(last.rows)} rows a second`;
  panel("rate", rate, points, [["requests", "all", "good"], ["errors", "errors", "bad"]], compact, 1);

  const timed = points.findLast((each) => each.p50 !== undefined);
  const latency = timed ? [duration(timed.p50), `median · ${duration(timed.p99)} at p99`] : ["–", "waiting for a request"];
  const percentiles = [["p50", "p50", "good"], ["p95", "p95", "cool"], ["p99", "p99", "warn"]];
  panel("latency", latency, points, percentiles, duration, 0.0004);

  const drifts = [["drift", "worst feature", "warn"], ["predictionDrift", "predictions", "cool"]];
  panel("drift", driftHeadline(now, measurable), points, drifts, compact, 0.4, DRIFTED);
}

function driftHeadline(now, measurable) {
  if (!measurable) return ["–", "the model has no training distributions"];
  if (!now?.drift.size) return ["–", `${number(now?.windowRows ?? 0)} of the ${MIN_ROWS} rows needed`];
  const [feature, index] = [...now.drift].reduce((worst, each) => (each[1] > worst[1] ? each : worst));
  const tone = driftTone(index);
  const verdict = { good: ["stable"], warn: [named(feature), " is shifting"], bad: [named(feature), " has drifted"] };
  return [html("span", { class: tone }, index.toFixed(2)), verdict[tone]];
}

function panel(id, [figure, note], points, lines, label, leastTop, limit) {
  const element = byId(id);
  element.querySelector(".figure").replaceChildren(html("strong", {}, figure), html("span", {}, note));
  const keys = lines.map(([, name, tone]) => html("span", {}, html("i", { class: tone }), name));
  element.querySelector(".legend").replaceChildren(...keys);
  const plot = element.querySelector(".plot");
  plot.replaceChildren(chart(plot.clientWidth, points, lines, label, leastTop, limit));
}

function chart(width, points, lines, label, leastTop, limit) {
  const top = roundUp(Math.max(leastTop, ...points.flatMap((each) => lines.map(([key]) => each[key] ?? 0))));
  const end = points.at(-1)?.seconds;
  const x = (seconds) => LEFT + (width - LEFT - 4) * (1 - (end - seconds) / SPAN_SECONDS);
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - value / top);
  const rule = (value, kind) => svg("line", { class: kind, x1: LEFT, x2: width, y1: y(value), y2: y(value) });
  const text = (across, down, anchor, words) => svg("text", { x: across, y: down, "text-anchor": anchor }, words);
  const drawn = lines.flatMap(([key, , tone], order) =>
    runs(points, key).flatMap((run) => {
      if (run.length === 1) return svg("circle", { class: tone, cx: x(run[0].seconds), cy: y(run[0][key]), r: 2.5 });
      const path = run.map((each) => `${x(each.seconds)},${y(each[key])}`).join(" ");
      const floor = `${x(run.at(-1).seconds)},${y(0)} ${x(run[0].seconds)},${y(0)}`;
      return [
        order === 0 && svg("polygon", { class: tone, points: `${path} ${floor}` }),
        svg("polyline", { class: tone, points: path }),
      ];
    }),
  );
  return svg(
    "svg",
    { width, height: HEIGHT, "aria-hidden": true },
    [0, top / 2, top].flatMap((value) => [rule(value, "grid"), text(LEFT - 8, y(value) + 4, "end", label(value))]),
    limit && rule(limit, "limit"),
    text(LEFT, HEIGHT - 3, "start", `${SPAN_SECONDS / 60} min ago`),
    text(width, HEIGHT - 3, "end", "now"),
    drawn,
  );
}

/** The stretches of points that have a value. */
function runs(points, key) {
  const found = [[]];
  for (const each of points) {
    if (each[key] === undefined) found.push([]);
    else found.at(-1).push(each);
  }
  return found.filter((run) => run.length);
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
