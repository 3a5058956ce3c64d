// Which pictures a view shows. No tile moves unless the user asks: new ones come at the end.

import { Refusal, request } from "./server.js";
import { answerOf, cards, classNames, guessOf, isLost, isOpen, isQueue, state, update } from "./state.js";

export const VIEWS = ["label", "grid", "browse", "review"];
const TILES_AT_ONCE = 600, QUEUED_FOR_LABEL = 6;

export const blank = () => ({ sections: [], listed: null, cursor: null, selected: new Set(), seen: [] });

export function placeInAddress() {
  const place = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return VIEWS.includes(place.view) ? place : { view: "label" };
}

// To the place that is shown already, it sorts the pictures anew.
export function go(wanted, changes = {}) {
  const place = Object.fromEntries(Object.entries(wanted).filter(([, value]) => value));
  const address = `#${new URLSearchParams(place)}`;
  if (address !== location.hash) history.pushState(null, "", address);
  update({ ...blank(), place, problem: "", ...changes });
  document.querySelector("#pictures")?.scrollTo(0, 0);
}

// So many suggestions keep the next screenful ready.
export const wanted = () => (state.place.view === "grid" ? cards().filter(isOpen).length + state.screenful : QUEUED_FOR_LABEL);

const version = ({ guessed_revision, revision, ready } = state.server) => [guessed_revision, revision, ready].join();
export const isOutdated = () => state.listed?.version !== version();

export function showMore() {
  list({ ...state.listed, count: state.listed.count + TILES_AT_ONCE, isLoading: true });
  update({});
}

// Before each drawing, it brings the pictures in line with the rest of the state.
export function settle() {
  if (!state.server || state.server.is_finishing) return;
  if (isQueue()) takeFromQueue();
  else if (!state.isOffline) keepListed();
  const shown = cards();
  if (!shown.some(({ id }) => id === state.cursor)) state.cursor = (shown.find(isOpen) ?? shown[0])?.id ?? null;
}

function takeFromQueue() {
  const { queue } = state.server;
  const withGuess = (card) => (guessOf(card) ? card : (queue.find(({ id }) => id === card.id) ?? card));
  const kept = cards().filter((card) => state.place.view === "grid" || !isLost(card)).map(withGuess);
  const fresh = queue.filter((card) => answerOf(card) === null && !kept.some(({ id }) => id === card.id));
  const room = state.place.view === "grid" ? state.screenful : 1;
  state.sections = [{ cards: [...kept, ...fresh].slice(0, room) }];
}

function keepListed() {
  const { listed, server } = state, isReview = state.place.view === "review";
  const asked = { classes: classNames().join("|"), version: version(), doubts: server.doubts.join(), isLoading: true };
  const isUseless = () => !cards().length || (server.has_guesses && !cards().some(guessOf));
  if (listed?.isLoading) return;
  if (listed?.classes !== asked.classes || (isOutdated() && isUseless())) {
    Object.assign(state, blank());
    list({ ...asked, count: TILES_AT_ONCE });
  } else if (isReview && listed.doubts !== asked.doubts) list({ ...asked, count: listed.count });
}

async function list(asked) {
  state.listed = asked;
  const listed = { ...asked, isLoading: false };
  try {
    const found = await request(`pictures?${new URLSearchParams({ ...state.place, count: asked.count })}`);
    if (state.listed === asked) update({ listed, sections: extended(found) });
  } catch (error) {
    const changes = error instanceof Refusal ? { listed: { ...listed, refusal: error.message } } : { listed: null, isOffline: true };
    if (state.listed === asked) update(changes);
  }
}

function extended(found) {
  const shown = new Set(cards().map(({ id }) => id));
  const sections = new Map(state.sections.map((section) => [section.name, { ...section, more: 0 }]));
  for (const [name, own] of Map.groupBy(found.cards, (card) => card.section ?? "")) {
    const cards = [...(sections.get(name)?.cards ?? []), ...own.filter(({ id }) => !shown.has(id))];
    sections.set(name, { name, cards, more: found.more[name] ?? 0 });
  }
  return [...sections.values()];
}
