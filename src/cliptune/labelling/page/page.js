// Starts the page, and draws all of it from the state after every change.

import { onKeyDown } from "./keys.js";
import { Actions } from "./parts/actions.js";
import { Classes } from "./parts/classes.js";
import { Dialog } from "./parts/dialogs.js";
import { Ending } from "./parts/ending.js";
import { Alerts, Header } from "./parts/header.js";
import { Pictures } from "./parts/pictures.js";
import { Progress } from "./parts/progress.js";
import { Toolbar } from "./parts/toolbar.js";
import { blank, placeInAddress, settle, wanted } from "./places.js";
import { poll, sendOutbox } from "./server.js";
import { keepLooking } from "./sight.js";
import { onUpdate, state, update } from "./state.js";
import { render } from "./vendor/preact-11.3.0.js";
import { html } from "./words.js";

function Page() {
  if (!state.server) return html`<${Alerts} />`;
  if (state.server.is_finishing) return html`<${Alerts} /><${Ending} />`;
  return html`
    <${Header} />
    <${Alerts} />
    <main>
      <section id="work"><${Toolbar} /><${Pictures} /><${Actions} /></section>
      <aside><${Classes} /><${Progress} /></aside>
    </main>
    <${Dialog} />`;
}

onUpdate(sendOutbox);
onUpdate(settle);
onUpdate(() => render(html`<${Page} />`, document.body));

addEventListener("keydown", onKeyDown);
addEventListener("popstate", () => update({ ...blank(), place: placeInAddress() }));
addEventListener("beforeunload", (event) => state.outbox.length && event.preventDefault());

update({ place: placeInAddress() });
poll(wanted);
keepLooking();
