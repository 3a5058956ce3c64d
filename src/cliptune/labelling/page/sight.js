// What is really on the screen, which only the browser's layout can tell.

import { state, update } from "./state.js";

const MILLISECONDS_BETWEEN_LOOKS = 200, PIXELS_OF_ROUNDING = 2;

export const frame = () => document.querySelector("#pictures");
export const tileOf = (id) => document.getElementById(`picture-${id}`);
export const tiles = () => [...document.querySelectorAll("#pictures figure")];
export const idOf = (tile) => Number(tile.dataset.id);
export const reveal = (block = "nearest") => tileOf(state.cursor)?.scrollIntoView({ block });

// Loaded, and wholly within the frame.
export function isInSight(id) {
  const picture = tileOf(id)?.querySelector("img");
  if (!picture?.complete || !picture.naturalWidth) return false;
  const own = tileOf(id).getBoundingClientRect(), { top, bottom } = frame().getBoundingClientRect();
  return own.top >= top - PIXELS_OF_ROUNDING && own.bottom <= Math.min(bottom, innerHeight) + PIXELS_OF_ROUNDING;
}

function screenful() {
  const grid = document.querySelector(".grid .tiles");
  if (!grid) return state.screenful;
  const { gridTemplateRows: rows, gridTemplateColumns: columns } = getComputedStyle(grid);
  return rows.split(" ").filter(parseFloat).length * columns.split(" ").length;
}

export function keepLooking() {
  let before = [];
  setInterval(() => {
    const now = tiles().map(idOf).filter(isInSight);
    const found = { seen: now.filter((id) => before.includes(id)), screenful: screenful() };
    before = now;
    if (Object.keys(found).some((key) => String(found[key]) !== String(state[key]))) update(found);
  }, MILLISECONDS_BETWEEN_LOOKS);
}
