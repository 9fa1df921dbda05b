// Makes a change once for each time that the user means it, and asks first where it cannot be undone.

import { Refusal } from "./api.js";
import { byId, fill, notice } from "./dom.js";

const busy = new WeakSet();

// A peer can answer between the two clicks of a double click, so waiting for the answer is not enough.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("[data-needs], dialog button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/** @type {(error: Error) => string} */
export const describe = (error) =>
  error instanceof Refusal ? error.message : "The peer did not answer, so this may or may not have been done.";

/**
 * Runs `work` unless the button's last work is still running. A failure is shown in the element `outcomeId`.
 * @type {(button: Element, outcomeId: string, work: () => Promise<void>) => Promise<void>}
 */
export async function act(button, outcomeId, work) {
  if (busy.has(button)) return;
  busy.add(button);
  // A button that is `disabled` would lose the keyboard's focus.
  button.ariaDisabled = "true";
  fill(outcomeId);
  try {
    await work();
  } catch (error) {
    fill(outcomeId, notice("bad", describe(error)));
  } finally {
    busy.delete(button);
    button.ariaDisabled = null;
  }
}

/**
 * Shows a dialog, and tells whether the user has agreed.
 * @type {(title: string, verb: string, ...details: (Node | string | false)[]) => Promise<boolean>}
 */
export function ask(title, verb, ...details) {
  const dialog = byId("dialog");
  // One answer must never stand for two questions.
  if (dialog.open) return Promise.resolve(false);
  fill("dialog-title", title);
  fill("agree", verb);
  byId("dialog-body").replaceChildren(...details.filter(Boolean));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

byId("agree").addEventListener("click", () => byId("dialog").close("yes"));
byId("cancel").addEventListener("click", () => byId("dialog").close());
addEventListener("hashchange", () => byId("dialog").close());
