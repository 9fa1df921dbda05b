// One query: its state, charts and text, why it does or does not fire, and what an operator can do to it.

import { act } from "./actions.js";
import { find, request, url } from "./api.js";
import { Series } from "./chart.js";
import { badge, byId, element, empty, faint, fill, grouped, link, notice, onClick, size } from "./dom.js";
import { loadSource, unsharded, versionsOf } from "./source.js";
import { highlight } from "./syntax.js";

/** The peer gives a query's rate only in the prose of its explanation. */
const rateOf = ({ connector, explanation }) =>
  connector?.events_per_second ?? explanation?.match(/^each second:.*?([\d.]+) results/m)?.map(Number)[1];

const CHARTS = [
  { title: "Results a second", read: rateOf, format: grouped },
  { title: "Lag in offsets", read: (report) => report.lag, format: grouped },
  { title: "State", read: (report) => report.bytes, format: size },
];
let shown;

/** @type {(app: string, name: string) => void} */
export function open(app, name) {
  shown = { app, name, series: CHARTS.map(() => new Series()) };
  drawTitle(shown);
  for (const id of ["query-outcome", "query-notices", "query-charts", "query-text", "query-edit", "why"]) fill(id);
  byId("query-body").hidden = true;
}

/** @type {(query: {app: string, name: string}, ...rest: (Node | false)[]) => void} */
const drawTitle = ({ app, name }, ...rest) =>
  fill("query-title", element("h2", {}, link(["apps", app], false, app), ` / ${name}`), ...rest);

/** @type {(chart: typeof CHARTS[0], series: Series, report: object) => Element} */
function card({ title, read, format }, series, report) {
  const value = read(report) ?? undefined;
  series.add(value);
  const figure = element("b", {}, value === undefined ? "–" : format(value));
  const scale = faint(`last 2 minutes, peak ${format(series.peak)}`);
  return element("div", { class: "panel card" }, faint(title), figure, series.draw("accent"), scale);
}

/** The app's text may be many megabytes, so it is fetched only when its version changes. */
async function drawText(own) {
  const version = (await versionsOf(own.app)).at(-1)?.version;
  if (own.version === version) return;
  const source = await loadSource(own.app, unsharded(own.name));
  if (own !== shown) return;
  own.version = version;
  fill("query-text", source ? element("pre", {}, ...highlight(source.text)) : empty("See the text of its app."));
  const place = source?.isNamed ? ["apps", own.app, unsharded(own.name)] : ["apps", own.app];
  fill("query-edit", link(place, false, source?.isNamed ? "Open in the editor" : "Open its app"));
}

export async function refresh({ peers }) {
  const own = shown;
  const report = await find(url`v1/apps/${own.app}/queries/${own.name}`);
  if (own !== shown) return;
  byId("query-body").hidden = !report;
  if (!report) {
    drawTitle(own, badge("removed"));
    return fill("query-notices", notice("bad", "There is no such query. It has been removed, or never existed."));
  }
  drawTitle(own, badge(report.state), report.owner && faint(`on ${report.owner}`));
  const rejected = report.rejected.map(({ stream, rows, last_cause }) =>
    notice("warn", `Rows rejected for ${stream}: ${grouped(rows)}. The last because ${last_cause}`),
  );
  fill("query-notices", report.reason && notice("bad", report.reason), ...rejected);
  const isHalted = ["paused", "failed"].includes(report.state);
  byId("pause").hidden = isHalted;
  byId("resume").hidden = !isHalted;
  const targets = peers.filter((it) => it.alive && !it.draining && it.role === "node" && it.name !== report.owner);
  fill("move-to", ...targets.map(({ name }) => element("option", { value: name }, name)));
  byId("move").hidden = byId("move-to").hidden = targets.length === 0;
  fill("query-charts", ...CHARTS.map((chart, at) => card(chart, own.series[at], report)));
  fill("why", report.explanation ? element("pre", {}, report.explanation) : empty("Only a running query has a plan."));
  await drawText(own);
}

onClick("query-actions", (_, button) => {
  const { app, name } = shown;
  const path =
    button.id === "move"
      ? url`v1/apps/${app}/queries/${name}/move?to=${byId("move-to").value}`
      : url`v1/apps/${app}/${button.id}?query=${name}`;
  act(button, "query-outcome", () => request(path, { method: "POST" }));
});
