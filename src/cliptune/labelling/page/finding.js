// Finding a class: by its digit, or by a part of its name.

import { classNames, state, targets } from "./state.js";

const DIGITS = "1234567890", LIKELIEST = 5;

export const hasManyClasses = () => state.server.classes.some(({ key }) => key >= DIGITS.length);

// By name. Few classes each keep their digit. Of many, the pictures' likeliest five have one.
export function digits() {
  if (!hasManyClasses()) return new Map(state.server.classes.map(({ name, key }) => [name, DIGITS[key]]));
  const sums = new Map(classNames().map((name) => [name, 0]));
  for (const [name, chance] of targets().flatMap(({ likeliest }) => likeliest)) {
    if (sums.has(name)) sums.set(name, sums.get(name) + chance);
  }
  const likeliest = [...sums].sort((one, other) => other[1] - one[1]).slice(0, LIKELIEST);
  return new Map(likeliest.map(([name], at) => [name, DIGITS[at]]));
}

// "Sea horse" is sea_horse.
export const plain = (name) => name.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f\s_-]/g, "");

// The best first.
export function classesWith(typed) {
  const part = plain(typed), rank = (name) => (plain(name) === part ? 0 : plain(name).startsWith(part) ? 1 : 2);
  return classNames().filter((name) => plain(name).includes(part)).sort((one, other) => rank(one) - rank(other));
}

// The class that was probably meant, if there is one within a slip for every three letters.
export function nearestClass(typed) {
  const slips = new Map(classNames().map((name) => [name, editDistance(plain(typed), plain(name))]));
  const [nearest] = classNames().sort((one, other) => slips.get(one) - slips.get(other));
  return slips.get(nearest) <= Math.ceil(plain(typed).length / 3) ? nearest : null;
}

function editDistance(one, other) {
  let above = [...Array(other.length + 1).keys()];
  for (let at = 0; at < one.length; at++) {
    const row = [at + 1];
    for (let to = 0; to < other.length; to++) row.push(Math.min(row[to] + 1, above[to + 1] + 1, above[to] + (one[at] !== other[to])));
    above = row;
  }
  return above.at(-1);
}
