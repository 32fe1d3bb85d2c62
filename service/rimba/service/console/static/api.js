// Calls to the service. Addresses are relative, so the console also works under a proxy's prefix.

export function address(path) {
  // Built from the origin because fetch refuses an address that holds a password.
  return new URL(path, location.origin + location.pathname).href;
}

export function modelPath(name, version) {
  return `v1/models/${encodeURIComponent(name)}${version ? `/versions/${version}` : ""}`;
}

export async function getText(path, options) {
  const response = await fetch(address(path), { cache: "no-store", ...options });
  const text = await response.text();
  if (response.ok) return text;
  const ours = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : {};
  const message = ours.error ?? `The service answered ${response.status}.`;
  throw Object.assign(new Error(message), { details: ours.details ?? [] });
}

export async function getJson(path, options) {
  return JSON.parse(await getText(path, options), keepLongIntegers);
}

export function postJson(path, body) {
  return getJson(path, { method: "POST", headers: { "Content-Type": "application/json" }, body });
}

// A label such as 9007199254740993 has no exact JavaScript number.
function keepLongIntegers(key, value, context) {
  const long = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return long ? context.source : value;
}
