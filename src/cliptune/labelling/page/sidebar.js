// The classes, the estimate and the progress.

import { $, counted, element, fill } from "./client.js";

const MOST_CLASSES_LISTED = 200;
const percent = (value) => `${Math.round(value)}%`;

// The classes that the typed text finds, the best first. With no text, all of them.
export function foundClasses(state) {
  const typed = $("#find").value.trim().toLowerCase();
  const rank = ({ name }) => (name.toLowerCase() === typed ? 0 : name.toLowerCase().startsWith(typed) ? 1 : 2);
  return state.classes.filter(({ name }) => name.toLowerCase().includes(typed)).sort((a, b) => rank(a) - rank(b));
}

export function drawClasses(state, marked, { choose, edit, add }) {
  const typed = $("#find").value.trim();
  const found = foundClasses(state).slice(0, MOST_CLASSES_LISTED);
  const most = Math.max(1, ...state.classes.map(({ count }) => count));
  const row = ({ name, count }, at) => {
    const key = typed ? (at ? "" : "↵") : at < 10 ? String((at + 1) % 10) : "";
    const bar = element("i");
    bar.style.width = `${(60 * count) / most}%`;
    const parts = [element("kbd", {}, key), element("span", {}, name), element("small", {}, String(count)), bar];
    const choice = { className: "choice", title: name, ariaPressed: String(marked.includes(name)) };
    const editor = { className: "edit", ariaLabel: `Rename, merge or remove ${name}`, title: "Rename, merge or remove" };
    return element(
      "li",
      {},
      element("button", { ...choice, onclick: () => choose(name) }, ...parts),
      element("button", { ...editor, onclick: () => edit(name) }, "⋯"),
    );
  };
  const adder = () => {
    const parts = [element("kbd", {}, found.length ? "+" : "↵"), element("span", {}, `Add “${typed}”`)];
    return element("li", {}, element("button", { className: "choice", onclick: add }, ...parts));
  };
  const isNew = typed && found[0]?.name.toLowerCase() !== typed.toLowerCase();
  fill($("#classes"), [found, marked, typed], () => [...found.map(row), ...(isNew ? [adder()] : [])]);
}

export function drawProgress(state) {
  const isEncoding = state.ready < state.total;
  Object.assign($("#encoding progress"), { hidden: !isEncoding, max: state.total, value: state.ready });
  $("#encoding span").textContent =
    (isEncoding ? `${state.ready.toLocaleString("en")} of ${counted(state.total, "picture")} ready` : counted(state.total, "picture")) +
    (state.unreadable ? `, ${state.unreadable} unreadable` : "");
  $("#doubted").textContent = state.doubted || "";

  const classifier = state.is_saved ? `The classifier is saved in the folder ${state.folder}.` : "The classifier is being refitted…";
  $("#saved").textContent = `${counted(state.labelled, "picture")} labelled. ${state.classes.length > 1 ? classifier : ""}`;

  const { estimate, random_needed: needed } = state;
  $("#accuracy").textContent = estimate ? percent(estimate.accuracy) : "";
  $("#scale").hidden = !estimate;
  $("#random").textContent = needed ? `Label ${counted(needed, "random picture")} now` : "Label more random pictures";
  $("#estimate").textContent = estimate ? describe(state) : whyNone(needed, state.is_saved);
  if (!estimate) return;
  const [low, high] = estimate.interval;
  Object.assign($("#scale span").style, { left: `${low}%`, width: `${high - low}%` });
  $("#scale i").style.left = `calc(${estimate.accuracy}% - 2px)`;
}

function describe({ estimate, uncovered, multi_label: several }) {
  const [low, high] = estimate.interval.map(percent);
  return [
    `The 95% interval is ${low} to ${high}, from ${counted(estimate.pictures, "random picture")}.`,
    several ? "A picture counts only if all of its labels are right." : "",
    uncovered.length ? `It leaves out ${uncovered.slice(0, 3).join(", ")}${uncovered.length > 3 ? " and others" : ""}, for lack of pictures.` : "",
    "You can stop once the lower end is good enough for you.",
  ].join(" ");
}

function whyNone(needed, isSaved) {
  if (!needed) return isSaved ? "An estimate follows once two classes have two labelled pictures each." : "The estimate is being worked out.";
  return `It takes ${counted(needed, "more random picture")}, as the suggested ones are no fair sample. They are mixed in as you go.`;
}

// `send` posts a change of the classes, and throws if it is refused.
export function editClass(state, name, send) {
  const field = $("#new-name");
  const { count } = state.classes.find((one) => one.name === name);
  const others = state.classes.map((one) => one.name).filter((other) => other !== name);
  const target = () => others.find((other) => other.toLowerCase() === field.value.trim().toLowerCase());
  const apply = (change) => send(change).then(() => $("#editor").close(), (error) => ($("#effect").textContent = error.message));

  $("#editing").textContent = `Edit ${name}`;
  $("#names").replaceChildren(...others.map((value) => element("option", { value })));
  Object.assign($("#remove"), { hidden: count > 0, onclick: () => apply({ remove: name }) });
  $("#cancel").onclick = () => $("#editor").close();
  $("#rename").onclick = () => apply({ rename: name, to: target() ?? field.value, merge: Boolean(target()) });
  // A merge cannot be undone, so it takes its own button and not just Enter.
  field.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    $("#rename")[target() ? "focus" : "click"]();
  };
  field.oninput = () => {
    $("#rename").textContent = target() ? "Merge" : "Rename";
    $("#effect").textContent = target()
      ? `Its ${counted(count, "picture")} will join ${target()}. This cannot be undone.`
      : "The model reads this name. To merge two classes, type the other one's.";
  };
  field.value = name;
  field.oninput();
  $("#editor").showModal();
  field.select();
}
