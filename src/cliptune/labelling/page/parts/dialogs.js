// The questions that the page asks, and the enlarged picture.

import { addClasses, choose, renameClass } from "../answers.js";
import { plain } from "../finding.js";
import { go } from "../places.js";
import { post } from "../server.js";
import { classNames, state, update } from "../state.js";
import { counted, html } from "../words.js";
import { Button, backToPictures } from "./button.js";
import { addressOf } from "./pictures.js";
import { tally } from "./progress.js";

function close() {
  update({ dialog: null });
  backToPictures();
}

// The dialog stays, with the reason, if the server refuses.
const closing = (work) => () => Promise.resolve(work()).then(close, ({ message }) => update({ dialog: { ...state.dialog, refusal: message } }));
const Cancel = () => html`<${Button} action=${close}>Cancel<//>`;

function Zoom({ card, heatOf, news = "Drawing the map…" }) {
  const tell = (news) => () => state.dialog && update({ dialog: { ...state.dialog, news } });
  if (heatOf === undefined) return html`<img src=${addressOf(card, "large")} alt=${card.name} onClick=${close} />`;
  return html`
    <img src="${addressOf(card, "map")}?${new URLSearchParams({ class: heatOf })}" alt="" onClick=${close}
      onLoad=${tell(`The heat shows ${state.server.map_shows.split("{}").join(heatOf)}.`)} onError=${tell("No map could be drawn.")} />
    <p role="status">${news}</p>`;
}

const Add = ({ name, nearest, refusal }) => html`
  <h2>There is no class “${name}”</h2>
  <p class="faint">${refusal ?? (nearest ? `Did you mean ${nearest}?` : "Shall it be added?")}</p>
  <footer>
    <${Cancel} />
    <${Button} class=${nearest ? "" : "primary"} autofocus=${!nearest} action=${closing(() => addClasses([name]))}>Add it<//>
    ${nearest && html`<${Button} class="primary" autofocus action=${closing(() => choose(nearest))}><span>Label as ${nearest}</span><//>`}
  </footer>`;

function Edit({ name, to, refusal }) {
  const count = state.server.classes.find((one) => one.name === name)?.count ?? 0;
  const others = classNames().filter((other) => other !== name), into = others.find((other) => plain(other) === plain(to));
  const apply = closing(() => renameClass(name, into ?? to.trim().replace(/\s+/g, " "), Boolean(into)));
  // A merge cannot be undone, so Enter only leads to its button.
  const onKeyDown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    into ? document.querySelector("#rename").focus() : apply();
  };
  const effect = into ? `Its ${counted(count, "picture")} will join ${into}. This cannot be undone.` : "To merge two classes, type the other one's name.";
  return html`
    <h2>Edit ${name}</h2>
    <input type="text" aria-label="New name" list="others" autocomplete="off" maxlength="200" value=${to} onKeyDown=${onKeyDown}
      onFocus=${({ target }) => target.select()} onInput=${({ target }) => update({ dialog: { kind: "edit", name, to: target.value } })} />
    <datalist id="others">${others.map((other) => html`<option value=${other} />`)}</datalist>
    <p class="faint">${refusal ?? effect}</p>
    <footer>
      ${!count && html`<${Button} id="remove" action=${closing(() => post("classes", { remove: name }))}>Remove<//>`}
      <${Cancel} />
      <${Button} id="rename" class="primary" action=${apply}>${into ? "Merge" : "Rename"}<//>
    </footer>`;
}

function Finish({ refusal }) {
  const doubts = state.server.doubts.length;
  return html`
    <h2>Finish labelling?</h2>
    <p>${tally()} ${doubts > 0 && `${counted(doubts, "label")} in Review may be wrong.`}</p>
    <p class="faint">${refusal ?? "This saves the classifier, writes its report, and stops cliptune. The same command goes on from here later."}</p>
    <footer>
      <${Cancel} />
      ${doubts > 0 && html`<${Button} action=${closing(() => go({ view: "review" }))}>Review first<//>`}
      <${Button} class="primary" autofocus action=${closing(() => state.outbox.length ? Promise.reject(new Error("An answer is not saved yet.")) : post("finish"))}>Finish<//>
    </footer>`;
}

const KINDS = { zoom: [Zoom, "The picture, enlarged"], add: [Add, "Add a class"], edit: [Edit, "Edit a class"], finish: [Finish, "Finish"] };
const open = (element) => void element?.showModal();

export function Dialog() {
  if (!state.dialog) return null;
  const [Content, title] = KINDS[state.dialog.kind];
  return html`<dialog class=${state.dialog.kind} aria-label=${title} ref=${open} onClose=${close}><${Content} ...${state.dialog} /></dialog>`;
}
