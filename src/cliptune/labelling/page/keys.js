// The keyboard. A letter presses the button that shows it, so a key does nothing that the page does not offer.

import { choose, undo } from "./answers.js";
import { digits } from "./finding.js";
import { move, selectAll, toggle } from "./selection.js";
import { frame } from "./sight.js";
import { cards, state, update } from "./state.js";

export const TILE_SIZES = { min: 80, max: 330, step: 25 };

function resize(steps) {
  const { min, max, step } = TILE_SIZES;
  update({ tileSize: Math.min(Math.max(state.tileSize + steps * step, min), max) });
}

function actionOf(event) {
  const key = event.key.toLowerCase(), hasTiles = state.place.view !== "label";
  if (event.altKey || (key === "z" && event.shiftKey)) return null;
  if (event.ctrlKey || event.metaKey) return { z: undo, a: () => selectAll(cards().filter(({ id }) => state.seen.includes(id))) }[key];
  if (key.startsWith("arrow")) return () => move(event.key, event.shiftKey);
  const own = {
    " ": () => hasTiles && state.cursor !== null && toggle(state.cursor),
    escape: () => update({ selected: new Set(), problem: "" }),
    "/": () => document.querySelector("#find").focus(),
    w: () => document.querySelector("#words")?.focus(),
    ...(!event.code.startsWith("Digit") && { "+": () => resize(1), "=": () => resize(1), "-": () => resize(-1) }),
  }[key];
  const digit = /^\d$/.test(key) ? key : event.code.match(/^Digit(\d)$/)?.[1]; // French keyboards need Shift for digits.
  const [name] = [...digits()].find(([, its]) => its === digit) ?? [];
  const button = document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}" i]`);
  return own ?? (name !== undefined ? () => choose(name) : button && (() => button.click()));
}

export function onKeyDown(event) {
  if (state.dialog?.kind === "zoom" && /^[eh]$/.test(event.key)) return update({ dialog: null });
  if (!frame() || state.dialog || event.target.matches("input:is([type=text], [type=search]), textarea")) return;
  if (event.target.matches("button, input, select, summary") && /^(Enter| |Arrow.*)$/.test(event.key)) return;
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action(); // A key that is held down answers once.
}
