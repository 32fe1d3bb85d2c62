// The console's state: which model and version is shown, and the polling that keeps it current.

import { getJson, getText, modelPath } from "./api.js";
import { byId, html, named } from "./elements.js";
import { showForm } from "./form.js";
import { counted, number } from "./format.js";
import { driftTone, showLive, SPAN_SECONDS } from "./live.js";
import { parse, point, reading, total } from "./metrics.js";
import { showCard, showFeatures } from "./model.js";

const POLL_MS = 2000;
const MAX_VERSIONS = 12;

const histories = new Map(); // by name: the last reading and the charts' points
const drawn = new Map(); // by element: what it shows, so that polling leaves it and its focus alone
let models = [];
let shown = {};

function link(name, version) {
  return `#${new URLSearchParams({ model: name, ...(version && { version }) })}`;
}

function redraw(id, state, children) {
  if (drawn.get(id) !== JSON.stringify(state)) byId(id).replaceChildren(...children());
  drawn.set(id, JSON.stringify(state));
}

function showModels(current) {
  const entries = models.map(({ name, ready, live_version: live }) => {
    const drifted = driftTone(histories.get(name)?.points.at(-1).drift) === "bad";
    const [tone, state] = !ready ? ["bad", "not ready"] : drifted ? ["warn", `v${live}, drifted`] : ["good", `v${live}`];
    return { name, tone, state, current: name === current?.name };
  });
  redraw("models", entries, () =>
    entries.map(({ name, tone, state, current }) =>
      html("a", { href: link(name), "aria-current": current }, html("i", { class: tone }), named(name), html("small", {}, state)),
    ),
  );
  if (drawn.get("title") !== current?.name) byId("models").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  drawn.set("title", current?.name);
}

function showVersions({ name, versions, live_version: live }, chosen) {
  const isLive = ({ version }) => Number(version) === Number(live);
  const listed = versions.filter((each, rank) => rank < MAX_VERSIONS || isLive(each));
  redraw("versions", [name, listed, live, chosen], () =>
    listed.map((each) => {
      const [tone, state] = isLive(each) ? ["good", " live"] : each.error ? ["bad", " failed"] : each.held ? ["warn", " held"] : ["", ""];
      const href = link(name, !isLive(each) && each.version);
      const current = Number(each.version) === Number(chosen);
      return html("a", { class: `pill ${tone}`, href, title: each.error, "aria-current": current }, `v${each.version}${state}`);
    }),
  );
}

async function show() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const model = models.find(({ name }) => name === wanted.get("model")) ?? models.find(({ ready }) => ready) ?? models[0];
  showModels(model);
  byId("empty").hidden = Boolean(model);
  byId("model").hidden = !model;
  if (!model) return;
  const pinned = model.versions.find(({ version }) => String(version) === wanted.get("version"))?.version;
  const version = pinned ?? model.live_version;
  byId("title").textContent = model.name;
  document.title = `${model.name} · Rimba`;
  showVersions(model, version);

  const key = JSON.stringify([model.name, pinned, version]);
  if (shown.key !== key || shown.error) await open(key, modelPath(model.name, pinned));
  if (shown.key !== key || !shown.card) return;
  const { points = [], now } = histories.get(model.name) ?? {};
  showLive(points, now, Boolean(shown.card.distributions?.length));
  showFeatures(shown.card, Number(version) === Number(model.live_version) ? now : undefined);
}

async function open(key, path) {
  const opening = (shown = { key });
  const replies = Promise.all([getJson(path), getJson("console/session")]);
  const [card, session] = await replies.catch((error) => ((opening.error = error), []));
  if (shown !== opening) return;
  shown.card = card;
  byId("details").hidden = !card;
  if (!card) return byId("summary").replaceChildren(html("span", { class: "bad" }, shown.error.message));
  showCard(card);
  // A new live version with the same features keeps what has been typed.
  const form = JSON.stringify([path, card.kind, card.target, card.features, Boolean(card.evaluation?.residuals)]);
  if (drawn.get("predict") !== form) showForm(card, path, session.keyed);
  drawn.set("predict", form);
}

function record(scrape) {
  const seconds = performance.now() / 1000;
  for (const { name } of models) {
    const [before, now] = [histories.get(name), reading(scrape, name, seconds)];
    const kept = (before?.points ?? []).filter((each) => each.seconds >= seconds - SPAN_SECONDS);
    histories.set(name, { now, points: [...kept, point(before?.now, now)] });
  }
  const memory = total(scrape("process_resident_memory_bytes"));
  const [tone, state] = models.some(({ ready }) => ready) ? ["good", "Ready"] : ["warn", "Not ready"];
  const workers = counted(total(scrape("rimba_workers")), "worker");
  showStatus(tone, state, ` · ${workers}${memory ? ` · ${number(Math.round(memory / 1e6))} MB` : ""}`);
}

function showStatus(tone, state, detail) {
  byId("status").replaceChildren(html("i", { class: tone }), state, html("span", {}, detail));
}

async function poll(first) {
  const started = performance.now();
  try {
    if (!document.hidden) {
      const [listing, metrics] = await Promise.all([getJson("v1/models"), getText("metrics")]);
      models = listing.details;
      record(parse(metrics));
      show();
    }
  } catch (error) {
    showStatus("bad", "No answer", ` · ${error.message}`);
  }
  // A rate needs a second scrape. After that a slow one is asked for less often, to cost the service little.
  const pause = Math.min(Math.max(POLL_MS, 10 * (performance.now() - started)), 5 * POLL_MS);
  setTimeout(poll, first ? POLL_MS / 2 : pause);
}

byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("curl"));
  navigator.clipboard?.writeText(byId("curl").textContent); // absent over plain HTTP to another host
};
addEventListener("hashchange", show);
addEventListener("resize", () => shown.card && show());
poll(true);
