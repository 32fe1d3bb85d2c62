// What a card says: the summary, the scores and the table of features.

import { bar, byId, html, named } from "./elements.js";
import { compact, counted, number, percent, phrases } from "./format.js";
import { driftTone } from "./live.js";

const MAX_SCORES = 4;
const MAX_FEATURES = 40;
const IN_TARGET_UNITS = new Set(["rmse", "mae"]);
const SCORE_NAMES = { auc: "AUC", rmse: "RMSE", mae: "MAE", r2: "R²", brier: "Brier score" };

/** The features with their shares of the importance: by permutation where the card has it, as in the review. */
export function byImportance(card) {
  const gains = (importances) => Object.entries(importances ?? {}).map(([name, gain]) => [name, Math.max(gain, 0)]);
  const permuted = gains(card.permutation_importances);
  const importances = permuted.some(([, gain]) => gain) ? permuted : gains(card.importances);
  const sum = importances.reduce((sum, [, gain]) => sum + gain, 0) || 1;
  const shares = new Map(importances.map(([name, gain]) => [name, gain / sum]));
  const features = card.features.map((feature) => ({ ...feature, importance: shares.get(feature.name) }));
  return features.sort((a, b) => (b.importance ?? 0) - (a.importance ?? 0));
}

export function showCard(card) {
  const kind = { forest: `A forest of ${counted(card.trees, "tree")}`, tree: "A tree", foreign: "An imported model" };
  byId("summary").replaceChildren(
    `${kind[card.kind]} that predicts `,
    html("strong", {}, named(card.target)),
    card.classes ? ` (${number(card.classes.length)} ${card.classes.length === 1 ? "class" : "classes"})` : "",
    ` from ${counted(card.features.length, "feature")}`,
    card.rows ? `, trained on ${counted(card.rows, "row")}.` : ".",
  );
  const scores = Object.entries(card.scores ?? {}).filter(([, value]) => value !== null);
  const tiles = scores.slice(0, MAX_SCORES).map(([key, value]) => {
    const baseline = card.evaluation?.baseline[key];
    const shown = (score) => (IN_TARGET_UNITS.has(key) ? number(score) : (Math.round(1000 * score) / 1000).toFixed(3));
    return html(
      "div",
      { class: "score" },
      html("h2", {}, SCORE_NAMES[key] ?? key.replaceAll("_", " ")),
      html("strong", {}, shown(value)),
      html("small", {}, phrases([card.evaluation?.method, typeof baseline === "number" && `baseline ${shown(baseline)}`])),
    );
  });
  byId("scores").replaceChildren(...tiles);
}

/** `now` is the live version's reading, or nothing for another version. */
export function showFeatures(card, now) {
  const features = byImportance(card);
  const greatest = features[0].importance || 1;
  const drifts = (feature) => driftTone(now?.drift.get(feature.name)) !== "good";
  const shown = features.filter((feature, rank) => rank < MAX_FEATURES || drifts(feature));
  const rows = shown.map(({ name, type, importance }) => {
    const drift = now?.drift.get(name);
    const counts = [["missing", now?.missing], ["unseen", now?.unseen], ["out of range", now?.outOfRange]];
    const notes = counts.filter(([, of]) => of?.get(name)).map(([what, of]) => `${compact(of.get(name))} ${what}`);
    const weight = importance === undefined ? "–" : [bar(importance / greatest), html("span", {}, percent(importance))];
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, named(name), html("small", {}, phrases([type, ...notes]))),
      html("td", {}, html("div", { class: "measure" }, weight)),
      html("td", {}, drift === undefined ? "–" : html("span", { class: `pill ${driftTone(drift)}` }, drift.toFixed(2))),
    );
  });
  byId("features").replaceChildren(...rows);
  const hidden = features.length - shown.length;
  byId("features-note").textContent = hidden ? `And ${number(hidden)} less important, of which none drifts.` : "";
}
