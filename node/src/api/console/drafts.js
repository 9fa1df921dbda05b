// Keeps unsaved text, by the address of its editor, across changes of view and reloads of the tab.

/**
 * `base` is the text that the edit began from, and null for a new app. `name` is a new app's.
 * @typedef {{text: string, base: ?string, name: string}} Draft
 */

/** @type {Map<string, Draft>} */
const drafts = new Map(JSON.parse(sessionStorage.getItem("drafts") ?? "[]"));

function store() {
  try {
    sessionStorage.setItem("drafts", JSON.stringify([...drafts]));
  } catch {
    // The storage is full. The drafts stay in memory, and the browser asks before it leaves the page.
    sessionStorage.removeItem("drafts");
  }
}

/** @type {() => string[]} */
export const all = () => [...drafts.keys()];

/** @type {(key: string) => Draft | undefined} */
export const get = (key) => drafts.get(key);

/** @type {(key: string, draft: ?Draft) => void} */
export function set(key, draft) {
  if (draft) drafts.set(key, draft);
  else drafts.delete(key);
  store();
}

export function clear() {
  drafts.clear();
  store();
}

addEventListener("beforeunload", (event) => {
  if (drafts.size > 0) event.preventDefault();
});
