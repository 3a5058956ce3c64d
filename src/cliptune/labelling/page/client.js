// The server, and small helpers for the page. Text only ever enters the page as text.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const contents = new WeakMap();

// Rebuilds an element only when what it shows has changed, so that it keeps the focus.
export function fill(parent, shown, build) {
  const description = JSON.stringify(shown);
  if (contents.get(parent) !== description) parent.replaceChildren(...build());
  contents.set(parent, description);
}

export const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

export const STOPPED =
  "cliptune does not answer. Every label that was shown as saved is on disk. " +
  "Give the same command again, and open the address that it prints.";

export async function request(route, body) {
  const posted = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(route, body ? posted : {}).catch(() => null);
  if (!response || response.status === 403) throw new Error(STOPPED);
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `That failed, with the status ${response.status}.`);
  return answer;
}

let last = Promise.resolve();

// Changes and polls go one after another, so that an old state never follows a newer one.
export function inTurn(work) {
  const result = last.then(work);
  last = result.catch(() => {});
  return result;
}
