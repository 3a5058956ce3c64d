// Above the pictures: what to do with them, and in Browse which ones to show.

import { go, isOutdated } from "../places.js";
import { classNames, state } from "../state.js";
import { html } from "../words.js";
import { Button, backToPictures } from "./button.js";

const ORDERS = { "": "By guess", label: "By label", time: "Latest answers" };

function hint() {
  const { several } = state.server, keys = several ? "its classes' keys" : "its class's key";
  if (state.server.classes.length < 2) return "The guesses begin once there are two classes.";
  return {
    label: several ? "Press Enter to accept the guess. Or press the key of each class that is there, and then Enter." : "Press Enter to accept the guess, or the key of the right class.",
    grid: `Select each wrong guess and press ${keys}. Then accept the others.`,
    review: `The classifier disagrees with these labels. Enter keeps one, and ${several ? "a class's key switches that class" : "a class's key changes it"}.`,
  }[state.place.view];
}

function Filters() {
  const { place } = state, isSearch = Boolean(place.words || place.like);
  const change = (changes) => (go({ ...place, ...changes }), backToPictures());
  const search = ({ key, target, isComposing }) => {
    if (key === "Enter" && !isComposing) change({ words: target.value.trim(), like: "", by: "", class: "" });
    if (key === "Escape") backToPictures();
  };
  const option = (value, text) => html`<option key=${value} value=${value}>${text}</option>`;
  return html`
    <label class="field">
      <input id="words" type="search" key=${place.words} defaultValue=${place.words} onKeyDown=${search}
        aria-label="Search by words" placeholder="Search by words" /><kbd>W</kbd>
    </label>
    <select aria-label="Order" value=${isSearch ? "likeness" : (place.by ?? "")}
      onChange=${({ target }) => go({ ...place, by: target.value, words: "", like: "" })}>
      ${isSearch && option("likeness", "Most alike")}${Object.entries(ORDERS).map((pair) => option(...pair))}
    </select>
    ${!isSearch && place.by !== "time" && html`
      <select aria-label="Class" value=${place.class ?? ""} onChange=${({ target }) => go({ ...place, class: target.value })}>
        ${option("", "All classes")}${classNames().map((name) => option(name, name))}
      </select>`}
    ${!place.by && html`
      <label class="faint">
        <input type="checkbox" checked=${!place.all} onChange=${() => change({ all: place.all ? "" : "yes" })} />Hide labelled
      </label>`}
    <${Button} id="sort" class="quiet" disabled=${!isOutdated()} action=${() => go(place)} title="With your latest answers">Sort again<//>`;
}

export const Toolbar = () => html`
  <div id="toolbar">${state.place.view === "browse" ? html`<${Filters} />` : html`<p class="faint">${hint()}</p>`}</div>`;
