// The estimate, the counts, and the state of the classifier.

import { go } from "../places.js";
import { complain, post } from "../server.js";
import { canAnswer, state } from "../state.js";
import { counted, html, number, percent, someOf } from "../words.js";
import { Button } from "./button.js";

const CLASSIFIER = {
  none: "A classifier takes two classes.",
  fitting: "The classifier is being fitted…",
  failed: "The classifier could not be saved.",
  saved: "The classifier is saved.",
};

export function tally() {
  const { labelled, total, skipped, none_of_these: none } = state.server;
  const parts = [`${number(labelled)} of ${counted(total, "picture")} labelled`, none && `${number(none)} of no class`, skipped && `${number(skipped)} skipped`];
  return `${parts.filter(Boolean).join(", ")}.`;
}

export function Estimate() {
  const { estimate: { accuracy, interval: [low, high], pictures }, several, uncovered } = state.server;
  return html`
    <p id="accuracy"><b>${percent(accuracy)}</b> <span>${percent(low)} to ${percent(high)}</span></p>
    <div id="scale" aria-hidden="true"><span style=${{ left: `${low}%`, width: `${high - low}%` }} /><i style=${{ left: `${accuracy}%` }} /></div>
    <p class="faint explanation">
      That is the 95% interval, from ${counted(pictures, "random picture")}.
      ${several && " A picture counts only if all of its labels are right."}
      ${uncovered.length > 0 && ` It leaves out ${someOf(uncovered)}, for lack of pictures.`}
      ${!state.server.ending && " Finish once its lower end is good enough."}
    </p>`;
}

function whyNoEstimate({ random_needed: needed, classifier, is_exhausted }) {
  if (needed && is_exhausted) return "Too few of the labelled pictures were drawn at random.";
  if (needed) return `It takes ${counted(needed, "more random picture")}. They are mixed in as you go.`;
  return classifier === "fitting" ? "It is being worked out." : "It follows once two classes have two labelled pictures each.";
}

export function Progress() {
  const { server } = state, needed = server.random_needed;
  const drawRandom = () => post("random").then(() => go({ view: state.place.view === "grid" ? "grid" : "label" }), complain);
  return html`
    <section id="estimate" aria-label="Estimated accuracy">
      <h2>Estimated accuracy</h2>
      ${server.estimate ? html`<${Estimate} />` : html`<p class="faint">${whyNoEstimate(server)}</p>`}
      <${Button} id="random" action=${drawRandom} disabled=${!canAnswer() || server.is_exhausted}>
        Label ${needed ? counted(needed, "random picture") : "more random pictures"}
      <//>
    </section>
    <p id="tally" class="faint">${tally()} ${!state.isOffline && CLASSIFIER[server.classifier]}</p>`;
}
