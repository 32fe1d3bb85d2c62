// Building elements. Strings become text nodes, never markup, so a model's names stay text.

export const byId = (id) => document.getElementById(id);

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child !== false && child != null));
  return element;
}

/** A name from the model, cut short if need be and kept from reordering the text around it. */
export function named(text) {
  return html("bdi", { class: "name", title: text }, String(text));
}

/** A bar over part of its track, from `start` to `start + share`. */
export function bar(share, tone = "", start = 0) {
  const style = `margin-left:${100 * start}%;width:${100 * Math.min(share, 1)}%`;
  return html("span", { class: "track" }, html("span", { class: `fill ${tone}`, style }));
}
