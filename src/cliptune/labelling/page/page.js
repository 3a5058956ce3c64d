// The pictures, and what the keys do to them. An answer is a list of classes, "skipped", or null.

import { $, STOPPED, counted, element, fill, inTurn, request } from "./client.js";
import { drawClasses, drawProgress, editClass, foundClasses } from "./sidebar.js";

const SCREENFUL = 12, FETCHED_AHEAD = 4, MILLISECONDS_BETWEEN_POLLS = 200;
const REASONS = { typical: "a typical picture", unsure: "the classifier is unsure", random: "drawn at random" };

let state = await request("state").catch((error) => {
  Object.assign($("#alert"), { hidden: false, textContent: `${error.message} Then reload this page.` });
  throw error;
});
let view = "label";
let cards = []; // Their guesses stay as they were first shown, so that Enter accepts what was seen.
let at = 0; // The card that the keys act on.
let shelf = { query: {}, start: 0, count: 0 }; // What Browse or Review lists.
let problem = "";
const sending = []; // The pictures whose answers are not on disk yet, once for each answer.
const history = []; // Each step is a list of changes.
const fetchedAhead = new Map();

const current = () => cards[at];
const isQueue = () => view === "label" || view === "grid";
const isOpen = (card) => card.answer === null && !sending.includes(card.id);
const proposal = (card) => card.draft ?? (Array.isArray(card.answer) ? card.answer : card.guess);
const acceptable = () => cards.filter((card) => card.draft || (isOpen(card) && proposal(card)));
const inWords = (answer) => (answer === "skipped" ? answer : answer.join(", ") || "none of these");
const address = (card, size) => `pictures/${card.id}/${size}`;

// Answers

// The next picture shows at once. The label is shown as saved only when the server says that it is.
function answer(pairs) {
  const changes = pairs.map(([card, given]) => ({ card, was: card.answer, answer: given }));
  history.push(changes);
  const [first] = changes;
  const words = changes.length > 1 ? counted(changes.length, "label") : `${first.card.name} as ${inWords(first.answer)}`;
  send(changes, `Saved ${words}.`).catch(() => history.includes(changes) && history.splice(history.indexOf(changes), 1));
  const next = cards.findIndex((card, index) => index > at && (isOpen(card) || !isQueue()));
  at = next < 0 ? Math.max(cards.findIndex(isOpen), isQueue() ? 0 : at) : next;
  draw();
}

function send(changes, report, undo = false) {
  problem = "";
  const body = changes.map(({ card, was, answer }) => ({ id: card.id, was, answer, guess: card.guess, undo }));
  for (const { card, answer } of changes) {
    Object.assign(card, { answer, draft: null });
    sending.push(card.id);
  }
  return inTurn(async () => {
    try {
      state = await request("labels", body);
      $("#taken").textContent = report;
    } catch (error) {
      state = await request("state").catch(() => state); // Its queue lacks what another tab has answered.
      for (const { card, was } of changes) card.answer = was;
      problem = `That was not saved. ${error.message}`;
      if (isQueue()) cards = [];
      else list();
      throw error;
    } finally {
      for (const { card } of changes) sending.splice(sending.indexOf(card.id), 1);
      draw();
    }
  });
}

function undo() {
  if (!history.length) return;
  const changes = history.pop();
  const restored = changes.map(({ card }) => cards.find(({ id }) => id === card.id) ?? card);
  const inverse = changes.map(({ was, answer }, index) => ({ card: restored[index], was: answer, answer: was }));
  send(inverse, `Undid ${counted(changes.length, "answer")}.`, true).catch(() => {});
  if (!cards.includes(restored[0])) cards = view === "label" ? restored.slice(0, 1) : restored;
  at = cards.indexOf(restored[0]);
  draw();
}

function choose(name) {
  const card = current();
  $("#find").value = "";
  $("#find").blur();
  if (card && !state.multi_label) return answer([[card, [name]]]);
  const marked = (card && proposal(card)) ?? [];
  if (card) card.draft = marked.includes(name) ? marked.filter((one) => one !== name) : [...marked, name].sort();
  draw();
}

// Classes

async function changeClasses(change) {
  state = await inTurn(() => request("classes", change));
  problem = "";
  if (!change.add) {
    history.length = 0; // Its answers have the old names.
    show(view, shelf.query?.class === undefined ? shelf.query : undefined);
  }
  draw();
}

function addClass() {
  const name = $("#find").value;
  $("#find").value = "";
  changeClasses({ add: name }).catch(complain);
}

// Views

function show(name, query) {
  const usual = { browse: state.classes.length > 1 ? { class: state.classes[0].name } : { labelled: 1 }, review: { doubted: 1 } };
  [view, cards, at] = [name, [], 0];
  shelf = { query: query ?? usual[name], start: 0, count: 0 };
  if (!shelf.query?.words) $("#words").value = "";
  if (!isQueue()) list();
  draw();
}

async function list(step = 0) {
  const asked = (shelf = { ...shelf, start: Math.max(0, shelf.start + step), isLoading: true });
  const route = `pictures?${new URLSearchParams({ ...asked.query, start: asked.start })}`;
  const found = await request(route).catch(complain);
  if (asked !== shelf) return;
  Object.assign(shelf, { isLoading: false, count: found?.count ?? 0 });
  [cards, at] = [found?.cards ?? [], 0];
  draw();
}

function turnPage(direction) {
  // What has been answered leaves these lists, and the rest moves up.
  const shrinks = shelf.query.class !== undefined || view === "review";
  const gone = shrinks ? cards.filter((card) => history.flat().some((change) => change.card === card)) : [];
  inTurn(() => list(direction * SCREENFUL - (direction > 0 ? gone.length : 0)));
}

function takeFromQueue() {
  const waiting = state.queue.filter(({ id }) => !sending.includes(id));
  if (cards.every((card) => card.answer !== null && !card.draft)) {
    [cards, at] = [waiting.slice(0, view === "label" ? 1 : SCREENFUL).map((card) => ({ ...card })), 0];
  }
  for (const card of cards.filter(({ guess }) => !guess)) {
    const { guess = null, sureness } = waiting.find(({ id }) => id === card.id) ?? {};
    Object.assign(card, { guess, sureness });
  }
  for (const card of view === "label" ? waiting.slice(0, FETCHED_AHEAD) : []) {
    if (!fetchedAhead.has(card.id)) fetchedAhead.set(card.id, element("img", { src: address(card, "stage") }));
    if (fetchedAhead.size > SCREENFUL) fetchedAhead.delete(fetchedAhead.keys().next().value);
  }
}

function figureOf(card, index) {
  const isSingle = view === "label";
  const picture = (isSingle && fetchedAhead.get(card.id)) || element("img", { src: address(card, isSingle ? "stage" : "tile") });
  const onclick = () => (at === index ? enlarge() : move(index - at));
  const caption = element("figcaption", {}, element("b"), element("span"), element("small"));
  return element("figure", { onclick, title: card.name }, Object.assign(picture, { alt: card.name }), caption);
}

function describe(card, figure, index) {
  const isSaved = card.answer !== null && !sending.includes(card.id) && !card.draft;
  const [name, detail, source] = figure.lastChild.children;
  const shown = card.draft ?? card.answer ?? card.guess, isGuess = shown && shown === card.guess && card.answer === null;
  const disagrees = isSaved && card.guess && inWords(card.guess) !== inWords(card.answer);
  name.textContent = shown ? inWords(shown) + (isGuess ? "?" : "") : "No guess yet";
  detail.textContent = isGuess ? `${Math.round(100 * card.sureness)}%` : disagrees && view === "review" ? `or ${inWords(card.guess)}?` : "";
  source.textContent = [card.name, REASONS[card.reason]].filter(Boolean).join(" · ");
  figure.classList.toggle("answered", isSaved);
  figure.classList.toggle("current", index === at);
}

function caption() {
  const { query } = shelf;
  if (state.classes.length < 2) return "Add two or more classes, and the guesses begin.";
  if (view === "label") return state.multi_label ? "Switch each class on or off with its key, and then press Enter." : "";
  if (view === "grid") return "Correct the wrong guesses with the arrow keys and the classes' keys. Then accept the others.";
  if (view === "review") return "The classifier disagreed with these labels when it had not seen them. Press Enter to keep a label, or another class's key to change it.";
  if (query.class !== undefined) return `${counted(shelf.count, "unlabelled picture")} with this guess, the least sure first.`;
  return query.labelled ? `${counted(shelf.count, "answer")}, the latest first.` : "The most alike come first.";
}

function whyEmpty() {
  if (!isQueue()) return shelf.isLoading ? "Looking…" : view === "review" ? "No label looks wrong." : "There are no such pictures.";
  if (state.is_exhausted) return "Every picture has an answer, or is a copy of one that has.";
  return state.labelled || state.ready === state.total ? "Choosing the next pictures…" : "Reading the first pictures…";
}

function draw() {
  if (isQueue()) takeFromQueue();
  const card = current(), proposed = card && proposal(card), others = acceptable().length;
  for (const button of document.querySelectorAll("nav button")) button.ariaCurrent = String(button.dataset.view === view);
  $("#cards").classList.toggle("single", view === "label");
  fill($("#cards"), [view, cards.map(({ id }) => id)], () => cards.map(figureOf));
  cards.forEach((one, index) => describe(one, $("#cards").children[index], index));
  $("#caption").textContent = caption();
  $("#empty").textContent = card ? "" : whyEmpty();
  $("#alert").textContent = [problem, ...state.failures].filter(Boolean).join(" ");
  $("#alert").hidden = !$("#alert").textContent;

  $("#accept span").textContent = proposed ? `Accept ${inWords(proposed)}` : "Accept";
  $("#accept-all span").textContent = `Accept all ${others || ""}`;
  Object.assign($("#accept-all"), { hidden: view === "label" || view === "review", disabled: !others });
  $("#accept").disabled = !proposed;
  $("#undo").disabled = !history.length;
  for (const id of ["none", "skip", "enlarge", "similar"]) $(`#${id}`).disabled = !card;
  $("#earlier").hidden = isQueue() || !shelf.start;
  $("#later").hidden = isQueue() || shelf.start + SCREENFUL >= shelf.count;

  $("#finder").hidden = view !== "browse";
  const shelves = [["Search results", {}], ...state.classes.map(({ name }) => [`Guessed ${name}`, { class: name }]), ["Labelled by you", { labelled: 1 }]];
  fill($("#shelf"), [shelves, shelf.query], () =>
    shelves.map(([text, query], index) => {
      const value = JSON.stringify(query);
      return element("option", { value, hidden: !index, selected: !index || value === JSON.stringify(shelf.query) }, text);
    }),
  );
  drawProgress(state);
  drawClasses(state, proposed ?? [], { choose, add: addClass, edit: (name) => editClass(state, name, changeClasses) });
}

function move(step) {
  if (!cards[at + step]) return;
  at += step;
  draw();
  $("#cards .current").scrollIntoView({ block: "nearest" });
}

function enlarge() {
  Object.assign($("#zoom img"), { src: address(current(), "large"), alt: current().name });
  $("#zoom").showModal();
}

function complain(error) {
  problem = error.message;
  draw();
}

// Buttons and keys

const clicks = {
  accept: () => answer([[current(), proposal(current())]]),
  "accept-all": () => answer(acceptable().map((card) => [card, proposal(card)])),
  none: () => answer([[current(), []]]),
  skip: () => (current().answer === null ? answer([[current(), "skipped"]]) : move(1)),
  undo,
  enlarge,
  zoom: () => $("#zoom").close(),
  similar: () => show("browse", { like: current().id }),
  earlier: () => turnPage(-1),
  later: () => turnPage(1),
  random: () => inTurn(() => request("random", {})).then((now) => ((state = now), show("label")), complain),
};
for (const [id, onclick] of Object.entries(clicks)) $(`#${id}`).onclick = onclick;
for (const button of document.querySelectorAll("nav button")) button.onclick = () => show(button.dataset.view);

const KEYS = {
  enter: "#accept", a: "#accept-all", n: "#none", s: "#skip", u: "#undo", e: "#enlarge", m: "#similar",
  l: "[data-view=label]", g: "[data-view=grid]", b: "[data-view=browse]", r: "[data-view=review]",
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if ($("#zoom").open && key === "e") return $("#zoom").close();
  if ($("dialog[open]") || event.target.matches("input, select")) return;
  if (key === "enter" && event.target.matches("button")) return;
  const columns = getComputedStyle($("#cards")).gridTemplateColumns.split(" ").length;
  const step = { arrowleft: -1, arrowright: 1, arrowup: -columns, arrowdown: columns }[key];
  const digit = /^\d$/.test(key) ? key : event.code.match(/^Digit(\d)$/)?.[1]; // French keyboards need Shift for digits.
  const chosen = digit && foundClasses(state)[(Number(digit) + 9) % 10];
  if (step && !hasModifier) move(step);
  else if (event.repeat) return; // A key that is held down must not answer, or undo, one after another.
  else if (hasModifier && key === "z" && !event.shiftKey) undo();
  else if (hasModifier) return;
  else if (key === "/") $("#find").focus();
  else if (chosen) choose(chosen.name);
  else if (KEYS[key] && !$(KEYS[key]).hidden) $(KEYS[key]).click();
  else return;
  event.preventDefault();
});

// A button that kept the focus after a click would take the next Enter.
document.addEventListener("mousedown", (event) => {
  if (!event.target.closest("button") || event.target.closest("dialog")) return;
  event.preventDefault();
  document.activeElement.blur();
});

$("#find").oninput = draw;
$("#find").onkeydown = (event) => {
  const [first] = foundClasses(state);
  if (event.key === "Escape") {
    event.target.value = "";
    event.target.blur();
  }
  if (event.key === "Enter" && !event.isComposing && event.target.value.trim()) {
    event.stopPropagation();
    first ? choose(first.name) : addClass();
  }
  draw();
};
$("#words").onkeydown = ({ key, target, isComposing }) => {
  if (key === "Enter" && !isComposing && target.value.trim()) show("browse", { words: target.value.trim() });
  if ((key === "Enter" && !isComposing) || key === "Escape") target.blur();
};
$("#shelf").onchange = ({ target }) => (show("browse", JSON.parse(target.value)), target.blur());

async function poll() {
  await inTurn(async () => {
    state = await request("state");
    if (problem === STOPPED) problem = "";
  }).catch((error) => (problem ||= error.message));
  draw();
  setTimeout(poll, MILLISECONDS_BETWEEN_POLLS);
}

draw();
poll();
