// The pictures of every view: one large one, or tiles in sections.

import { addClasses } from "../answers.js";
import { showMore } from "../places.js";
import { click, dragOver, selectAll, startDrag } from "../selection.js";
import { complain } from "../server.js";
import { answerOf, cards, guessOf, isDoubted, isLost, isQueue, state, unsaved, update } from "../state.js";
import { counted, html, inWords, number, percent } from "../words.js";
import { Button } from "./button.js";

const FETCHED_AHEAD = 3;

export const addressOf = ({ id }, size) => `pictures/${id}/${size}`;
export const enlarge = (card, heatOf) => update({ dialog: { kind: "zoom", card, heatOf } });

function caption(card) {
  const answer = answerOf(card), guess = guessOf(card);
  if (isLost(card)) return ["lost", "Gone or unreadable"];
  if (answer === null) return guess ? ["guessed", `${inWords(guess)}?`, percent(100 * card.sureness)] : ["guessed", "No guess yet"];
  if (unsaved(card)) return ["unsaved", inWords(answer), state.isLate || state.isOffline ? "not saved" : ""];
  if (state.place.view === "review" && isDoubted(card)) return ["doubted", inWords(answer), guess && `or ${inWords(guess)}?`];
  return [answer === "skipped" ? "skipped" : "saved", inWords(answer)];
}

function Tile({ card }) {
  const { id, name } = card, [kind, text, detail] = caption(card), isSingle = state.place.view === "label";
  const mouse = isSingle
    ? { onClick: () => enlarge(card) }
    : { onClick: (event) => click(id, event), onDblClick: () => enlarge(card), onMouseDown: () => startDrag(id), onMouseEnter: (event) => dragOver(id, event) };
  const size = isSingle ? "stage" : "tile";
  return html`
    <figure id="picture-${id}" data-id=${id} title=${name} role="option" aria-selected=${state.selected.has(id)}
      class="${kind} ${id === state.cursor ? "current" : ""}" ...${mouse}>
      ${isLost(card) ? html`<div>${name}</div>` : html`
        <img key=${state.isOffline} loading=${isQueue() ? "eager" : "lazy"} src=${addressOf(card, size)} alt=${name} draggable=${false} />`}
      <figcaption>
        <b>${text}</b><span>${detail}</span>
        ${isSingle && html`<small>${name}${card.is_random && " · drawn at random, for the estimate"}</small>`}
      </figcaption>
    </figure>`;
}

function Section({ name, cards, more }) {
  return html`
    <div role="group" aria-label=${name}>
      ${name && html`
        <h2>
          <span>${name}</span><small>${number(cards.length + more)}</small>
          <${Button} class="quiet" tabindex="-1" action=${() => selectAll(cards)}>Select ${more ? number(cards.length) : "all"}<//>
        </h2>`}
      <div class="tiles">${cards.map((card) => html`<${Tile} key=${card.id} card=${card} />`)}</div>
      ${more > 0 && html`<${Button} class="more" action=${showMore}>Show more of the other ${counted(more, "picture")}<//>`}
    </div>`;
}

function whyEmpty() {
  const { server, listed, place } = state;
  if (state.isOffline) return "Nothing can be shown while cliptune does not answer.";
  if (!server.ready) return server.total ? "Reading the first pictures…" : "None of the pictures could be read.";
  if (isQueue()) return server.is_exhausted ? "Nothing is left to suggest. Browse has any copies and skipped pictures, and Finish ends the sitting." : "Choosing the next pictures…";
  if (listed?.refusal) return `These pictures could not be listed. ${listed.refusal}`;
  if (place.view === "browse") return listed?.isLoading ? "Looking…" : place.by || place.all ? "There are no such pictures." : "No such picture is without an answer.";
  if (server.doubts.length || server.classifier === "fitting") return "Checking your labels…";
  if (server.classifier === "failed") return "Your labels could not be checked.";
  if (!server.checked) return "Labels can be checked once two classes have two pictures each.";
  return server.checked < server.labelled ? `None of the ${counted(server.checked, "label")} that could be checked looks wrong.` : "No label looks wrong.";
}

function FirstClasses() {
  const add = () => addClasses(document.querySelector("#first-classes textarea").value.split("\n").filter((line) => line.trim())).catch(complain);
  return html`
    <div id="first-classes">
      <label for="names"><b>What are your classes?</b> Give two or more, one on each line. The model reads these names, so plain words work best.</label>
      <textarea id="names" rows="4" placeholder=${"glass bottle\ntin can"} autofocus />
      <${Button} class="primary" action=${add}>Add these classes<//>
    </div>`;
}

export function Pictures() {
  const { server, place, cursor } = state, isSingle = place.view === "label";
  const ahead = isQueue() ? server.queue.slice(0, isSingle ? FETCHED_AHEAD : undefined) : [];
  return html`
    ${!server.classes.length && html`<${FirstClasses} />`}
    <div id="pictures" class=${place.view} role="listbox" aria-label="Pictures" aria-multiselectable="true" tabindex="0"
      aria-activedescendant=${cursor === null ? null : `picture-${cursor}`} ref=${takeFocus}
      style=${{ "--tile-width": `${state.tileSize * Math.sqrt(server.shape)}px`, "--shape": server.shape }}>
      ${cards().length ? state.sections.map((section) => html`<${Section} key=${section.name} ...${section} />`) : html`<p id="empty">${whyEmpty()}</p>`}
    </div>
    <div hidden>${ahead.map((card) => html`<img key=${card.id} src=${addressOf(card, isSingle ? "stage" : "tile")} alt="" />`)}</div>`;
}

function takeFocus(element) {
  (document.querySelector("#names") ?? element)?.focus();
}
