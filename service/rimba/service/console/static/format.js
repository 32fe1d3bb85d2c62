// Numbers as people read them.

export function number(value, digits = 4) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e15)) return value.toExponential(digits - 1);
  const rounding = size >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return value.toLocaleString("en", rounding);
}

export const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const duration = (seconds) => (seconds < 1 ? `${number(1000 * seconds, 2)} ms` : `${number(seconds, 2)} s`);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A list that wraps only between its items. */
export const phrases = (items) => items.filter(Boolean).map((item) => item.replaceAll(" ", "\u00a0")).join("\u00a0· ");
