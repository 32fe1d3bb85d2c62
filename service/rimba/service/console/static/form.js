// The form that a card's features make, and the request and curl command that it stands for.

import { showAnswer, showFailure } from "./answer.js";
import { address, postJson } from "./api.js";
import { byId, html, named } from "./elements.js";
import { number } from "./format.js";
import { byImportance } from "./model.js";

const OPEN_FIELDS = 18;
const MAX_CHOICES = 50;
const MAX_SUGGESTIONS = 500;
const DATETIME_COLUMNS = 4;
const INTERVAL = 0.9;

let newest = 0; // numbers the requests, so that a slow reply never replaces a later one

export function showForm(card, path, keyed) {
  let column = 0;
  const fields = card.features.map((feature, index) => {
    const distribution = card.distributions?.[column];
    column += feature.type === "datetime" ? DATETIME_COLUMNS : 1;
    return field(feature, distribution, index);
  });
  const open = new Set(byImportance(card).slice(0, OPEN_FIELDS).map(({ name }) => name));
  const labels = (isOpen) => fields.filter(({ name }) => open.has(name) === isOpen).map(({ label }) => label);
  byId("fields").replaceChildren(...labels(true));
  byId("more-fields").replaceChildren(...labels(false));
  byId("more").hidden = fields.length === open.size;
  byId("more").firstElementChild.textContent = `${number(fields.length - open.size)} less important features`;
  byId("explain").parentElement.hidden = card.kind === "foreign";
  byId("interval").parentElement.hidden = !card.evaluation?.residuals;
  byId("answer").replaceChildren();
  newest += 1;

  const chosen = (id) => byId(id).checked && !byId(id).parentElement.hidden;
  const request = () => {
    const row = Object.fromEntries(fields.map(({ name, value }) => [name, value()]));
    const body = { instances: [row], ...(chosen("interval") && { interval: INTERVAL }) };
    return { row, url: `${path}:${chosen("explain") ? "explain" : "predict"}`, body: spaced(body) };
  };
  const form = byId("predict");
  form.oninput = () => (byId("curl").textContent = curl(request(), keyed));
  form.oninput();
  form.onsubmit = async (event) => {
    event.preventDefault();
    const [{ row, url, body }, ticket] = [request(), ++newest];
    const outcome = await postJson(url, body).catch((error) => error);
    if (ticket !== newest) return;
    const faulty = new Set(outcome.details?.map(({ feature }) => feature));
    for (const { name, input } of fields) input.setAttribute("aria-invalid", faulty.has(name));
    if (outcome instanceof Error) showFailure(outcome);
    else showAnswer(card, row, outcome, INTERVAL);
  };
}

function field({ name, type, categories = [] }, distribution, index) {
  const typed = (attributes) => html("input", { placeholder: "missing", autocomplete: "off", ...attributes });
  const options = (names) => names.map((each) => html("option", { value: each }, each));
  let input, suggestions;
  if (type === "numeric") {
    const range = distribution?.minimum != null && `${number(distribution.minimum)} to ${number(distribution.maximum)}`;
    input = typed({ value: typical(distribution), title: range && `Training saw ${range}` });
  } else if (type === "datetime") {
    const seconds = typical(distribution);
    input = typed({ value: seconds == null ? null : new Date(1000 * seconds).toISOString().slice(0, 19) + "Z" });
  } else if (categories.length <= MAX_CHOICES) {
    input = html("select", {}, options(categories), html("option", { value: "" }, "(missing)"));
  } else {
    suggestions = html("datalist", { id: `categories-${index}` }, options(categories.slice(0, MAX_SUGGESTIONS)));
    input = typed({ value: categories[0], list: suggestions.id });
  }
  const value = () => {
    const text = input.value.trim();
    // Whatever isn't plainly a number goes as typed, and the service says what is wrong with it.
    const plain = type === "numeric" && /^-?[\d.]+(e[-+]?\d+)?$/i.test(text) && Number.isFinite(Number(text));
    return plain ? Number(text) : text || null;
  };
  return { name, input, value, label: html("label", {}, named(name), input, suggestions) };
}

/** A round number in the bin that holds the training median. */
function typical(distribution) {
  if (distribution?.minimum == null) return null;
  const { counts, edges = [], minimum, maximum } = distribution;
  let left = counts.reduce((sum, count) => sum + count) / 2;
  const bin = counts.findIndex((count) => (left -= count) <= 0);
  const [low, high] = [edges[bin - 1] ?? minimum, edges[bin] ?? maximum];
  const middle = bin === 0 ? minimum : bin === edges.length ? maximum : low / 2 + high / 2;
  const rounded = Array.from({ length: 17 }, (_, digits) => Number(middle.toPrecision(digits + 1)));
  return rounded.find((each) => low <= each && each <= high) ?? middle;
}

/** JSON on one line, with spaces at which it can wrap. */
function spaced(value) {
  return JSON.stringify(value, null, 1).replace(/(,?)\n */g, (_, comma) => comma && ", ");
}

function curl({ url, body }, keyed) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = keyed ? ['-H "Authorization: Bearer $RIMBA_API_KEY"'] : [];
  return [`curl ${quote(address(url))}`, ...key, "-H 'Content-Type: application/json'", `-d ${quote(body)}`].join(" \\\n  ");
}
