// Text for people. It only ever enters the page as text, which `html` sees to.

import htm from "./vendor/htm-3.1.1.js";
import { h } from "./vendor/preact-11.3.0.js";

export const html = htm.bind(h);

export const number = (count) => count.toLocaleString("en");
export const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
export const percent = (value) => `${Math.round(value)}%`;
export const inWords = (answer) => (answer === "skipped" ? answer : answer.join(", ") || "none of these");
export const someOf = (names, count = names.length) => names.slice(0, 3).join(", ") + (count > 3 ? ` and ${number(count - 3)} more` : "");
