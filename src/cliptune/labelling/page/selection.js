// Selecting pictures: by a click, with Shift, by dragging, and from the keyboard.

import { idOf, reveal, tileOf, tiles } from "./sight.js";
import { cards, state, update } from "./state.js";

let drag = null; // Where the button went down, and what was selected then.

function between(one, other) {
  const ids = cards().map(({ id }) => id), ends = [ids.indexOf(one), ids.indexOf(other)];
  return ids.slice(Math.min(...ends), Math.max(...ends) + 1);
}

const select = (ids, cursor) => update({ selected: new Set([...state.selected, ...ids]), cursor });
export const selectAll = (pictures) => select(pictures.map(({ id }) => id), pictures[0]?.id);

export function toggle(id) {
  const selected = new Set(state.selected);
  if (!selected.delete(id)) selected.add(id);
  update({ selected, cursor: id });
}

export const click = (id, { shiftKey }) => (shiftKey ? select(between(state.cursor, id), id) : toggle(id));
export const startDrag = (id) => (drag = { id, selected: state.selected });
addEventListener("mouseup", () => (drag = null));

// The tiles of the rectangle from the first to this one.
export function dragOver(id, { buttons }) {
  if (!drag || buttons !== 1) return;
  const [one, other] = [drag.id, id].map((corner) => tileOf(corner).getBoundingClientRect());
  const isWithin = (own, side) => (own[side] - one[side]) * (own[side] - other[side]) <= 0;
  const covered = tiles().filter((tile) => ["top", "left"].every((side) => isWithin(tile.getBoundingClientRect(), side)));
  update({ selected: new Set([...drag.selected, ...covered.map(idOf)]), cursor: id });
}

// Up and down go by the layout, as a section's last row may be short.
export function move(key, extending) {
  const all = tiles(), at = all.indexOf(tileOf(state.cursor));
  if (at < 0) return;
  const onwards = ["ArrowRight", "ArrowDown"].includes(key) ? all.slice(at + 1) : all.slice(0, at).reverse();
  let [next] = onwards;
  if (["ArrowUp", "ArrowDown"].includes(key)) {
    const top = onwards.find((tile) => tile.offsetTop !== all[at].offsetTop)?.offsetTop;
    next = all.findLast((tile) => tile.offsetTop === top && tile.offsetLeft <= all[at].offsetLeft);
  }
  if (next) select(extending ? between(state.cursor, idOf(next)) : [], idOf(next));
  reveal();
}
