// After Finish, or Ctrl-C: where everything is, and what to run next.

import { state } from "../state.js";
import { counted, html } from "../words.js";
import { Estimate, tally } from "./progress.js";

export function Ending() {
  const { ending, estimate, doubts, classifier } = state.server;
  if (!ending) {
    const title = state.isOffline ? "cliptune stopped before it had saved the classifier" : "Saving the classifier and writing its report…";
    return html`<main id="ending"><section><h1>${title}</h1><p>${tally()} These labels are saved.</p></section></main>`;
  }
  const rows = (pairs) => html`<dl>${pairs.map(([what, text]) => html`<dt>${what}</dt><dd><code>${text}</code></dd>`)}</dl>`;
  return html`
    <main id="ending">
      <section>
        <h1><img src="page/icon.svg" alt="" />${classifier === "saved" ? "Your classifier is ready" : "Your labels are saved, but no classifier of them"}</h1>
        <p>${tally()} ${doubts.length > 0 && `${counted(doubts.length, "label")} may be wrong. `}cliptune has stopped, and you can close this tab.</p>
        ${estimate && html`<div><h2>Estimated accuracy</h2><${Estimate} /></div>`}
        <div><h2>Where it is</h2>${rows(ending.files)}</div>
        ${ending.commands.length > 0 && html`<div><h2>What to run next</h2>${rows(ending.commands)}</div>`}
        <p class="faint">To label more, give the same command again.</p>
      </section>
    </main>`;
}
