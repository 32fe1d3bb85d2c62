// A reply, drawn: the prediction, its probabilities or interval, and its explanation.

import { bar, byId, html, named } from "./elements.js";
import { counted, number, percent } from "./format.js";

const MAX_CLASSES = 5;
const MAX_STEPS = 7;

export function showFailure({ message, details = [] }) {
  const problems = details.map(({ feature, problem }) => [feature != null && [named(feature), ": "], problem].flat());
  const lines = (problems.length ? problems : [message]).map((line) => html("p", { class: "notice bad" }, line));
  byId("answer").replaceChildren(...lines);
}

export function showAnswer(card, row, reply, coverage) {
  const [prediction, explanation, interval] = [reply.predictions[0], reply.explanations?.[0], reply.intervals?.[0]];
  const outcome = html(
    "div",
    {},
    html("h3", {}, "Predicted ", named(card.target)),
    html("strong", { id: "prediction" }, named(reply.classes ? prediction : number(prediction, 6))),
    reply.classes && probabilities(reply.classes, reply.probabilities[0], prediction),
    interval && intervalOf(prediction, interval, coverage),
  );
  byId("answer").replaceChildren(
    html("div", { class: "answer" }, outcome, explanation && waterfall(explanation, row, reply.classes && [prediction])),
    ...(explanation?.rule ? [html("p", { class: "notice", id: "rule" }, html("b", {}, "Rule "), explanation.rule)] : []),
    ...(reply.warnings ?? []).map((warning) => html("p", { class: "notice warn" }, warning)),
  );
}

function probabilities(classes, shares, prediction) {
  const ranked = classes.map((label, index) => [label, shares[index]]).sort((a, b) => b[1] - a[1]);
  const lines = ranked
    .filter(([label], rank) => rank < MAX_CLASSES || label === prediction)
    .map(([label, share]) => line(named(label), bar(share, label === prediction ? "" : "quiet"), percent(share)));
  return html("div", { class: "lines", id: "probabilities" }, lines);
}

function intervalOf(prediction, [low, high], coverage) {
  const place = Math.min(Math.max((prediction - low) / (high - low || 1), 0), 1);
  return html(
    "div",
    { id: "range" },
    html("div", { class: "range" }, html("i", { style: `left:${100 * place}%` })),
    html("p", {}, html("b", {}, number(low)), `${100 * coverage}% interval`, html("b", {}, number(high))),
  );
}

/** Each contribution is a step on the way from the baseline to the prediction. */
function waterfall({ baseline, contributions }, row, predictedClass) {
  const ranked = Object.entries(contributions).filter(([, step]) => step !== 0);
  ranked.sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const steps = ranked.slice(0, MAX_STEPS).map(([name, step]) => [named(`${name} = ${row[name] ?? "missing"}`), step]);
  const others = ranked.slice(MAX_STEPS);
  if (others.length) steps.push([counted(others.length, "other"), others.reduce((sum, [, step]) => sum + step, 0)]);
  const levels = [baseline];
  for (const [, step] of steps) levels.push(levels.at(-1) + step);
  const [low, span] = [Math.min(...levels), Math.max(...levels) - Math.min(...levels) || 1];
  const shown = predictedClass ? percent : number;
  const level = (name, value) => line(html("b", {}, name), bar(0, "mark", (value - low) / span), html("b", {}, shown(value)));
  const lines = steps.map(([name, step], index) => {
    const start = (Math.min(levels[index], levels[index + 1]) - low) / span;
    const signed = (step < 0 ? "−" : "+") + shown(Math.abs(step));
    return line(name, bar(Math.abs(step) / span, step < 0 ? "bad" : "", start), signed);
  });
  return html(
    "div",
    { id: "explanation" },
    html("h3", {}, predictedClass ? ["What moved the probability of ", named(predictedClass[0])] : "What moved it"),
    html("div", { class: "lines steps" }, level("Baseline", baseline), lines, level("This row", levels.at(-1))),
  );
}

function line(name, drawing, figure) {
  return html("div", {}, name.nodeType ? name : html("span", {}, name), drawing, html("span", {}, figure));
}
