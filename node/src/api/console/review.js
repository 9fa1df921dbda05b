// Shows what an edit would do, and makes it only on the version that was shown.

import { act, ask } from "./actions.js";
import { json, url } from "./api.js";
import { diff } from "./diff.js";
import { element, fill, grouped, notice, table } from "./dom.js";

const NAMED_QUERIES = 20;

/** @typedef {{app: string, query?: string}} Target */

/** @type {(target: Target) => string} */
export const pathOf = ({ app, query }) => (query ? url`v1/apps/${app}/queries/${query}` : url`v1/apps/${app}`);

/** @type {(tone: string, label: string, names: string[], count?: number) => Element | false} */
function listed(tone, label, names, count = names.length) {
  const shown = names.slice(0, NAMED_QUERIES);
  const rest = count > shown.length ? ` and ${grouped(count - shown.length)} more` : "";
  return count > 0 && notice(tone, `${label}: ${shown.join(", ")}${rest}`);
}

/**
 * A changed query without state is both started and stopped, and one that is reset may be too.
 * @type {(answer: object) => (Element | false)[]}
 */
function fates({ started, kept, stopped, started_queries, kept_queries, stopped_queries, ...answer }) {
  const reset = new Set(answer.reset_queries);
  const fresh = started_queries.filter((name) => !reset.has(name));
  const gone = stopped_queries.filter((name) => !reset.has(name) && !started_queries.includes(name));
  return [
    listed("bad", "Reset, and lose state", answer.reset_queries),
    listed("bad", "Removed", gone, gone.length + stopped - stopped_queries.length),
    listed("warn", "Kept, but the open batch or rate may differ", answer.adjusted_queries),
    listed("accent", "Started", fresh, fresh.length + started - started_queries.length),
    listed("good", "Kept", kept_queries, kept),
  ];
}

/** @type {(answer: object) => (Element | false)[]} */
export const outcome = ({ state, started, kept, stopped, reset_queries }) => [
  state === "pending"
    ? notice("warn", "Pending: the change takes effect when this peer reaches the writer.")
    : notice("good", `Done. Queries started: ${started}, kept: ${kept}, stopped: ${stopped}.`),
  listed("warn", "Reset", reset_queries),
];

/**
 * A button that runs both texts on the log. That can take long, so it waits to be asked.
 * @type {(app: string, text: string) => Element}
 */
function comparison(app, text) {
  const button = element("button", { id: "compare" }, "Compare results of the last hour");
  const results = element("div", { id: "comparison" });
  const row = (it) => [it.stream, ...[it.before, it.after, it.added, it.removed].map(grouped)];
  button.addEventListener("click", () =>
    act(button, results.id, async () => {
      const { streams, warnings } = await json(url`v1/apps/${app}/diff?from=1h`, { method: "POST", body: text });
      if (!results.isConnected) return;
      const counts = table(["Stream", "Before", "After", "Added", "Removed"], streams.map(row), "No results.");
      fill(results.id, counts, ...warnings.map((warning) => notice("warn", warning)));
    }),
  );
  return element("div", {}, button, results);
}

/**
 * Gives the peer's answer, or null if the user declines. `present` is what the edit replaces.
 * @type {(target: Target, text: string, present: ?import("./source.js").Source,
 *   words: {title: string, verb: string, warning?: string | false}) => Promise<?object>}
 */
export async function propose(target, text, present, { title, verb, warning }) {
  const headers = present ? { "if-match": `"${present.version}"` } : { "if-none-match": "*" };
  const put = (flags) => json(pathOf(target) + flags, { method: "PUT", headers, body: text });
  const forecast = await put("?dry-run=true");
  const warm = element("input", { type: "checkbox", id: "warm" });
  const agrees = await ask(
    title,
    verb,
    warning && notice("bad", warning),
    ...fates(forecast),
    diff(present?.text ?? "", text),
    forecast.started > 0 && element("label", { class: "row" }, warm, "Fill new and reset state from the log"),
    !target.query && comparison(target.app, text),
  );
  return agrees ? put(warm.checked ? "?warm=true" : "") : null;
}
