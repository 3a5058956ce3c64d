import { frame } from "../sight.js";
import { state } from "../state.js";
import { html } from "../words.js";

const MILLISECONDS_OF_A_DOUBLE_CLICK = 500;
let last = {};

// A control that kept the focus would take the next Enter.
export const backToPictures = () => state.dialog || frame()?.focus({ preventScroll: true });

// The second half of a double click would answer the next picture unseen. Not every browser counts the clicks.
export function Button({ action, shortcut, children, ...attributes }) {
  const onClick = ({ detail, currentTarget, timeStamp }) => {
    const isSecond = detail > 1 || (detail === 1 && currentTarget === last.button && timeStamp - last.time < MILLISECONDS_OF_A_DOUBLE_CLICK);
    last = { button: currentTarget, time: timeStamp };
    if (!isSecond) action();
    backToPictures();
  };
  return html`
    <button type="button" aria-keyshortcuts=${shortcut} onClick=${onClick} ...${attributes}>
      ${children}${shortcut && html`<kbd aria-hidden="true">${shortcut}</kbd>`}
    </button>`;
}
