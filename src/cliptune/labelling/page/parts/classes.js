// The classes with their keys, and the field that finds or adds one.

import { addClasses, choose } from "../answers.js";
import { classesWith, digits, hasManyClasses, nearestClass, plain } from "../finding.js";
import { complain } from "../server.js";
import { classNames, guessOf, labelsOf, state, targets, update } from "../state.js";
import { html, number } from "../words.js";
import { Button, backToPictures } from "./button.js";

const MOST_LISTED = 200, CLEARED = { typed: "", highlighted: 0 };

function pick(name) {
  update(CLEARED);
  choose(name);
}

// A slip of the finger must not become a class, so it asks first.
function add(name) {
  const nearest = nearestClass(name), asks = nearest !== null || state.server.labelled > 0;
  update({ ...CLEARED, dialog: asks ? { kind: "add", name, nearest } : null });
  if (!asks) addClasses([name]).catch(complain);
}

export function Classes() {
  const { classes } = state.server, typed = state.typed.trim(), keys = digits(), pictures = targets();
  const counts = new Map(classes.map(({ name, count }) => [name, count])), most = Math.max(1, ...counts.values());
  const names = (typed ? classesWith(typed) : [...new Set([...keys.keys(), ...classNames()])]).slice(0, MOST_LISTED);
  const isNew = typed && plain(names[0] ?? "") !== plain(typed);
  const allHave = (read, name) => pictures.length > 0 && pictures.every((card) => read(card)?.includes(name));

  function onKeyDown(event) {
    const rows = names.length + Boolean(isNew), step = { ArrowDown: 1, ArrowUp: rows - 1 }[event.key];
    if (event.isComposing) return;
    if (step !== undefined && typed) update({ highlighted: (state.highlighted + step) % rows });
    else if (event.key === "Enter" && typed) state.highlighted < names.length ? pick(names[state.highlighted]) : add(typed);
    else if (event.key === "Escape") update(CLEARED);
    else return;
    event.preventDefault();
    if (step === undefined) backToPictures();
    else document.querySelector("#classes .highlighted")?.scrollIntoView({ block: "nearest" });
  }

  const listKey = hasManyClasses() ? state.cursor : null; // A new list starts at the top, with the likeliest.
  const isHighlighted = (at) => typed && at === state.highlighted;
  const row = (name, at) => html`
    <li key=${name} class=${isHighlighted(at) ? "highlighted" : !typed && at === keys.size && hasManyClasses() ? "others" : ""}>
      <${Button} class="choice ${allHave((card) => !labelsOf(card) && guessOf(card) || null, name) ? "guess" : ""}" title=${name}
        aria-pressed=${allHave(labelsOf, name)} action=${() => pick(name)}>
        <kbd>${typed ? isHighlighted(at) && "↵" : keys.get(name)}</kbd><span>${name}</span><small>${number(counts.get(name))}</small>
        <i style=${{ width: `${(60 * counts.get(name)) / most}%` }} />
      <//>
      <${Button} class="edit" aria-label="Rename, merge or remove ${name}" title="Rename, merge or remove"
        action=${() => update({ dialog: { kind: "edit", name, to: name } })}>⋯<//>
    </li>`;
  return html`
    <section id="classes" aria-label="Classes">
      <label class="field">
        <input id="find" type="text" placeholder="Find or add a class" aria-label="Find or add a class" autocomplete="off" maxlength="200"
          value=${state.typed} onInput=${({ target }) => update({ typed: target.value, highlighted: 0, problem: "" })} onKeyDown=${onKeyDown} />
        <kbd>/</kbd>
      </label>
      <ul key=${listKey}>
        ${names.map(row)}
        ${isNew && html`
          <li class=${isHighlighted(names.length) ? "highlighted" : ""}>
            <${Button} class="choice" action=${() => add(typed)}><kbd>${isHighlighted(names.length) ? "↵" : "+"}</kbd><span>Add “${typed}”</span><//>
          </li>`}
      </ul>
    </section>`;
}
