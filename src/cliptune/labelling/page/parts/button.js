import { frame } from "../sight.js";
import { state } from "../state.js";
import { html } from "../words.js";

// A control that kept the focus would take the next Enter.
export const backToPictures = () => state.dialog || frame()?.focus({ preventScroll: true });

// The second half of a double click would answer the next picture unseen.
export function Button({ action, shortcut, children, ...attributes }) {
  const onClick = ({ detail }) => {
    if (detail < 2) action();
    backToPictures();
  };
  return html`
    <button type="button" aria-keyshortcuts=${shortcut} onClick=${onClick} ...${attributes}>
      ${children}${shortcut && html`<kbd aria-hidden="true">${shortcut}</kbd>`}
    </button>`;
}
