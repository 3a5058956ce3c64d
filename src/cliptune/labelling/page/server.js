// Talking to the server: its state comes in, and the outbox goes out.

import { state, update } from "./state.js";

const MILLISECONDS_UNTIL_LATE = 1500, MILLISECONDS_UNTIL_SILENT = 5000, MILLISECONDS_BETWEEN_TRIES = 500;
const pause = () => new Promise((resume) => setTimeout(resume, MILLISECONDS_BETWEEN_TRIES));

// The server has said no, so that trying again is of no use.
export class Refusal extends Error {}

export async function request(route, body) {
  const posted = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(route, body ? posted : {}).catch(() => null);
  const said = await response?.json().catch(() => null);
  if (response?.ok && said) return said;
  throw said?.refusal ? new Refusal(said.refusal) : new Error("cliptune does not answer.");
}

// A slow reply may be older than what is known. The answers come only when they have changed.
export function withState(said) {
  const isOlder = state.server?.ending || said.revision < state.server?.revision;
  return { server: isOlder ? state.server : { ...state.server, ...said }, isOffline: false };
}

// The server holds each request for a moment. A timer here would sleep while the tab is hidden.
export async function poll(wanted) {
  while (!state.server?.ending) {
    const silent = setTimeout(update, MILLISECONDS_UNTIL_SILENT, { isOffline: true });
    try {
      const known = state.server ? { known: state.server.stamp, wanted: wanted() } : {};
      const changes = withState(await request(`state?${new URLSearchParams(known)}`));
      if (state.isOffline || JSON.stringify(changes.server) !== JSON.stringify(state.server)) update(changes);
    } catch {
      update({ isOffline: true });
      await pause();
    }
    clearTimeout(silent);
  }
}

let isSending = false;

// A step leaves the outbox only when the server has saved or refused it.
export async function sendOutbox() {
  const [step] = state.outbox;
  if (!step || isSending) return;
  isSending = true;
  const late = setTimeout(update, step.time + MILLISECONDS_UNTIL_LATE - Date.now(), { isLate: true });
  let changes = null;
  while (!changes) {
    try {
      changes = { ...withState(await request("labels", step.changes)), report: step.report };
    } catch (error) {
      const history = state.history.filter(({ time }) => time !== step.time);
      if (error instanceof Refusal) changes = { history, report: "", problem: `That was not saved. ${error.message}` };
      else await pause();
    }
  }
  clearTimeout(late);
  isSending = false;
  update({ ...changes, outbox: state.outbox.slice(1), isLate: false });
}

export const complain = (error) => update({ problem: error.message });
export const post = async (route, body = {}) => update({ ...withState(await request(route, body)), problem: "" });
