// The views, the Finish button, and whatever is wrong.

import { VIEWS, go } from "../places.js";
import { state, update } from "../state.js";
import { counted, html, number, someOf } from "../words.js";
import { Button } from "./button.js";

export function Header() {
  const { ready, total, doubts } = state.server;
  const link = (view) => html`
    <${Button} action=${() => go(view === state.place.view ? state.place : { view })}
      shortcut=${view[0].toUpperCase()} aria-current=${view === state.place.view}>
      ${view[0].toUpperCase() + view.slice(1)}
      ${view === "review" && doubts.length > 0 && html`<span class="badge">${number(doubts.length)}</span>`}
    <//>`;
  return html`
    <header>
      <h1><img src="page/icon.svg" alt="" /><span>cliptune</span></h1>
      <nav aria-label="Views">${VIEWS.map(link)}</nav>
      <p id="encoding" class="faint">
        ${ready < total && html`<progress max=${total} value=${ready} aria-label="Pictures that are ready" />`}
        <span>${ready < total ? `${number(ready)} of ${counted(total, "picture")} ready` : counted(total, "picture")}</span>
      </p>
      <${Button} id="finish" shortcut="F" disabled=${state.isOffline || state.isLate}
        action=${() => update({ dialog: { kind: "finish" } })}>Finish<//>
    </header>`;
}

function connection() {
  const { outbox, isOffline, isLate, server } = state;
  const again = "If it has stopped, give the same command again, and open the address that it prints.";
  if (outbox.length && (isLate || isOffline)) {
    const count = outbox.flatMap(({ changes }) => changes).length, names = someOf(outbox.map(({ what }) => what));
    return `${counted(count, "answer")} ${count > 1 ? "are" : "is"} not saved, as cliptune does not answer: ${names}. This page keeps trying. ${again}`;
  }
  return isOffline && !server?.ending && `cliptune does not answer. All your answers so far are saved. ${again}`;
}

export function Alerts() {
  const notices = (state.server?.notices ?? []).filter((notice) => !state.dismissed.includes(notice));
  const alert = (text, changes) =>
    text && html`<p><span>${text}</span>${changes && html`<${Button} action=${() => update(changes)} aria-label="Dismiss">×<//>`}</p>`;
  return html`
    <div id="alerts" role="alert">
      ${alert(connection())}
      ${alert(state.problem, { problem: "" })}
      ${notices.map((notice) => alert(notice, { dismissed: [...state.dismissed, notice] }))}
    </div>`;
}
