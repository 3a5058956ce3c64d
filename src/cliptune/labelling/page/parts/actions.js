// Below the pictures: what can be done with them, and what has just been done.

import { accept, acceptAll, noneOfThese, skip, undo } from "../answers.js";
import { TILE_SIZES } from "../keys.js";
import { go } from "../places.js";
import { acceptable, canAnswer, cards, current, guessOf, isDoubted, isOpen, labelsOf, state, targets, update } from "../state.js";
import { counted, html, inWords } from "../words.js";
import { Button, backToPictures } from "./button.js";
import { enlarge } from "./pictures.js";

// What Enter would do, if anything.
function acceptance(pictures) {
  const [first] = pictures, isReview = state.place.view === "review";
  const due = pictures.filter((card) => (isReview ? isDoubted(card) : !labelsOf(card) && guessOf(card)));
  if (!due.length) return first && labelsOf(first) && "Next";
  if (isReview) return `Keep ${due.length > 1 ? counted(due.length, "label") : inWords(labelsOf(due[0]) ?? [])}`;
  return `Accept ${due.length > 1 ? `${due.length} guesses` : inWords(guessOf(due[0]))}`;
}

export function Actions() {
  const { view } = state.place, pictures = canAnswer() ? targets() : [], card = current();
  const enter = acceptance(pictures), inSight = acceptable().length;
  const isDone = view === "grid" && cards().length > 0 && !cards().some(isOpen);
  return html`
    <div id="actions">
      ${["grid", "browse"].includes(view) && html`
        <${Button} id="accept-all" class="primary" shortcut="A" action=${acceptAll} disabled=${!canAnswer() || !(inSight || isDone)}>
          ${isDone ? "Next pictures" : `Accept ${inSight || "all"} in sight`}
        <//>`}
      <${Button} id="accept" class=${["label", "review"].includes(view) ? "primary" : ""} shortcut="Enter" action=${accept} disabled=${!enter}>
        <span>${enter || "Accept"}</span>
      <//>
      <${Button} shortcut="N" action=${noneOfThese} disabled=${!pictures.length}>None of these<//>
      <${Button} shortcut="S" action=${skip} disabled=${!pictures.some(isOpen)}>Skip<//>
      <${Button} shortcut="U" action=${undo} disabled=${!canAnswer() || !state.history.length}>Undo<//>
    </div>
    <div id="footer">
      <p id="report" class="faint" role="status">
        ${state.selected.size ? `${counted(targets().length, "picture")} selected. Press a class's key, or Esc.` : state.report}
      </p>
      <${Button} class="quiet" shortcut="E" action=${() => enlarge(card)} disabled=${!card}>Enlarge<//>
      <${Button} class="quiet" shortcut="H" action=${() => enlarge(card, card.likeliest[0][0])} disabled=${!card || !guessOf(card)}>Heat map<//>
      <${Button} class="quiet" shortcut="M" action=${() => go({ view: "browse", like: String(card.id) })} disabled=${!card}>More like this<//>
      ${view !== "label" && html`
        <input type="range" aria-label="Size of the tiles" title="Size of the tiles (+ and −)" ...${TILE_SIZES} value=${state.tileSize}
          onInput=${({ target }) => update({ tileSize: target.valueAsNumber })} onPointerUp=${backToPictures} />`}
    </div>`;
}
