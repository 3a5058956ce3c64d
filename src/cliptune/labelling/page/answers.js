// Giving answers and taking them back. The page moves on at once, and says "Saved" when the server does.

import { go } from "./places.js";
import { post } from "./server.js";
import { isInSight, reveal } from "./sight.js";
import { acceptable, answerOf, canAnswer, cards, guessOf, isDoubted, isOpen, isQueue, labelsOf, state, targets, update } from "./state.js";
import { counted, inWords } from "./words.js";

const MOST_STEPS_KEPT = 50;

// Unless it was selected, a picture that is out of sight or still loading takes no answer.
const answerable = () => targets().filter((card) => state.selected.size || isInSight(card.id));

function give(pictures, answerFor, confirms = false) {
  if (!pictures.length || !canAnswer()) return false;
  const changes = pictures.map((card) => {
    return { id: card.id, was: answerOf(card), answer: answerFor(card), guess: guessOf(card), suggested: isQueue(), confirms };
  });
  const kinds = new Set(changes.map(({ answer }) => inWords(answer)));
  const what = pictures.length > 1 ? counted(pictures.length, "picture") : pictures[0].name;
  const step = { time: Date.now(), changes, what };
  const report = `Saved ${what}${kinds.size > 1 ? "" : ` as ${[...kinds]}`}.`;
  const history = [...state.history, { ...step, place: state.place, screen: isQueue() ? cards() : null }];
  update({ outbox: [...state.outbox, { ...step, report }], history: history.slice(-MOST_STEPS_KEPT), problem: "" });
  return true;
}

// To the next picture that waits for an answer, or to the next screenful.
function moveOn(block = "nearest") {
  const shown = cards(), at = shown.findIndex(({ id }) => id === state.cursor);
  const waits = state.place.view === "review" ? isDoubted : isOpen;
  const next = shown.slice(at).find(waits) ?? (isQueue() ? shown.find(waits) : shown[at + 1]);
  update({ selected: new Set(), ...(next ? { cursor: next.id } : isQueue() ? { sections: [], seen: [] } : {}) });
  reveal(block);
}

// With several labels a key switches its class. It starts from the picture's labels, never from a guess.
export function choose(name) {
  const pictures = answerable();
  if (!state.server.several) return give(pictures, () => [name]) && moveOn();
  const isOn = pictures.every((card) => labelsOf(card)?.includes(name));
  give(pictures, (card) => [...(labelsOf(card) ?? []).filter((one) => one !== name), ...(isOn ? [] : [name])].sort());
}

// Enter accepts a guess, keeps a label that is under review, and passes over any other.
export function accept() {
  const pictures = answerable(), isReview = state.place.view === "review";
  const due = pictures.filter((card) => (isReview ? isDoubted(card) : !labelsOf(card)));
  if (isReview) give(due, answerOf, true);
  else give(due.filter(guessOf), guessOf);
  if (pictures.length && canAnswer()) moveOn();
}

export function acceptAll() {
  const pictures = acceptable().filter(({ id }) => isInSight(id));
  if (pictures.length) update({ cursor: pictures[0].id });
  if (pictures.length ? give(pictures, guessOf) : isQueue() && !cards().some(isOpen)) moveOn("start");
}

export const noneOfThese = () => give(answerable(), () => []) && moveOn();

export function skip() {
  give(answerable().filter(isOpen), () => "skipped");
  moveOn();
}

export function undo() {
  const step = state.history.at(-1);
  if (!step || !canAnswer()) return;
  const changes = step.changes.map((change) => ({ ...change, was: change.answer, answer: change.was, confirms: false, undo: true }));
  const outbox = [...state.outbox, { time: Date.now(), changes, what: step.what, report: `Undid the answer for ${step.what}.` }];
  const undone = { outbox, history: state.history.slice(0, -1), cursor: changes[0].id, selected: new Set(), problem: "" };
  if (cards().some(({ id }) => id === changes[0].id)) update(undone);
  else go(step.place, { ...undone, sections: step.screen ? [{ cards: step.screen }] : [] });
  reveal();
}

export async function addClasses(names) {
  for (const name of names) await post("classes", { add: name });
  update({ report: `Added the class${names.length > 1 ? "es" : ""} ${names.join(", ")}.` });
}

// The steps and the guesses take the new name, so that Undo goes on working.
export async function renameClass(old, to, merge) {
  const before = state.sections;
  await post("classes", { rename: old, to, merge });
  const renamed = (key, value) =>
    ["was", "answer", "guess"].includes(key) && Array.isArray(value) ? [...new Set(value.map((one) => (one === old ? to : one)))] : value;
  const [history, sections] = JSON.parse(JSON.stringify([state.history, before]), renamed);
  update({ history, ...(isQueue() && { sections }), report: merge ? `Merged ${old} into ${to}.` : `Renamed ${old} to ${to}.` });
}
