// The one state that every view is drawn from, and what follows from it.
//
// A card is a picture with the guess that it was first shown with, so that Enter accepts what was seen.
// An answer is a list of classes, "skipped", or null. A step is the answers that one key gave.

const STORED = ["outbox", "history", "tileSize"]; // These outlive a reload.

export const state = {
  server: null, // What it said last.
  isOffline: false,
  outbox: [], // The steps that are not on disk yet.
  isLate: false, // Whether the first of them has waited too long.
  history: [], // The steps that can be undone.
  place: {}, // The view and the search, as in the address.
  sections: [], // What the view shows, each { name, count, cards }.
  listed: null, // What Browse or Review last asked the server for.
  cursor: null,
  selected: new Set(),
  seen: [], // The pictures that have been wholly in sight for a moment.
  tileSize: 130, // The side of a square of a tile's area, in pixels.
  screenful: 12,
  typed: "", // In the field that finds a class,
  highlighted: 0, // and the row that Enter would take.
  dialog: null,
  report: "", // What has just been done,
  problem: "", // or could not be.
  dismissed: [],
  ...JSON.parse(sessionStorage.getItem(location.pathname)),
};

const followers = [];
export const onUpdate = (follow) => followers.push(follow);

export function update(changes) {
  Object.assign(state, changes);
  for (const follow of followers) follow();
  if (STORED.some((key) => key in changes)) {
    sessionStorage.setItem(location.pathname, JSON.stringify(Object.fromEntries(STORED.map((key) => [key, state[key]]))));
  }
}

export const isQueue = () => ["label", "grid"].includes(state.place.view);
export const cards = () => state.sections.flatMap((section) => section.cards);
export const current = () => cards().find(({ id }) => id === state.cursor);
export const classNames = () => state.server.classes.map(({ name }) => name);

export const unsaved = ({ id }) => state.outbox.flatMap(({ changes }) => changes).findLast((change) => change.id === id);
export const answerOf = (card) => (unsaved(card) ?? { answer: state.server.answers[card.id] ?? null }).answer;
export const labelsOf = (card) => (Array.isArray(answerOf(card)) ? answerOf(card) : null);
export const isLost = ({ id }) => state.server.lost.includes(id);
export const isOpen = (card) => answerOf(card) === null && !isLost(card);
export const isDoubted = ({ id }) => state.server.doubts.includes(id) && !unsaved({ id });

// A guess is void once a class of it has been renamed or merged.
export const guessOf = ({ guess }) => (guess?.every((name) => classNames().includes(name)) ? guess : null);

// The pictures that a class's key is for.
export function targets() {
  const isWanted = ({ id }) => (state.selected.size ? state.selected.has(id) : id === state.cursor);
  return cards().filter((card) => isWanted(card) && !isLost(card));
}

// Those whose guesses "Accept all" is for. Selected ones are waiting for a correction.
export function acceptable() {
  return cards().filter((card) => state.seen.includes(card.id) && !state.selected.has(card.id) && isOpen(card) && guessOf(card));
}

export const canAnswer = () => !state.isOffline && !state.isLate && !state.server.is_finishing;
