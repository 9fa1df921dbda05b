// One query: its state, charts and text, why it does or does not fire, and what an operator can do to it.

import { act } from "./actions.js";
import { orNull, request, url } from "./api.js";
import { Series } from "./chart.js";
import { badge, byId, element, empty, faint, fill, grouped, link, notice, onClick, size } from "./dom.js";
import { drawFunnel } from "./funnel.js";
import { parseRows, rowTable } from "./rows.js";
import { unsharded } from "./source.js";
import { highlight } from "./syntax.js";

const LAST_RESULTS = 5;
const CHARTS = [
  { title: "Results a second", read: (report) => report.rate, format: (it) => grouped(Number(it.toFixed(1))) },
  { title: "Lag in offsets", read: (report) => report.lag, format: grouped },
  { title: "State", read: (report) => report.bytes, format: size },
];
let shown;

/** @type {(app: string, name: string) => void} */
export function open(app, name) {
  shown = { app, name, hasNews: true, series: CHARTS.map(() => new Series()) };
  drawTitle(shown);
  for (const id of ["query-outcome", "query-notices", "last-results"]) fill(id);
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

/**
 * A connector tells its own. A query's follows from its count now and at the last refresh.
 * @type {(own: object, report: object) => number | undefined}
 */
function rateOf(own, { connector, funnel }) {
  const [last, now] = [own.counted, { at: performance.now(), results: funnel?.results }];
  own.counted = now;
  // An edit starts the count again.
  const rate = now.results >= last?.results ? (1000 * (now.results - last.results)) / (now.at - last.at) : undefined;
  return connector?.events_per_second ?? rate;
}

/** @type {(query: {app: string, name: string}, text: ?string) => void} */
function drawText({ app, name }, text) {
  fill("query-text", text ? element("pre", {}, ...highlight(text)) : empty("See the text of its app."));
  const place = text ? ["apps", app, unsharded(name)] : ["apps", app];
  fill("query-edit", link(place, false, text ? "Open in the editor" : "Open its app"));
}

/** @type {(report: object, answer: string) => Element} */
function resultTable({ last_results, results, funnel }, answer) {
  if (last_results === null) return empty("It writes to no stream that can be read here and now.");
  const whenEmpty = (funnel?.results ?? results) === 0 ? "None yet." : "A short search of the log has found none.";
  return rowTable(parseRows(answer, "last_results").reverse(), [], false, whenEmpty);
}

export async function refresh({ peers }) {
  const own = shown;
  // The peer has to search the log for the last results, so they are asked for only after there have been others.
  const wanted = own.hasNews ? LAST_RESULTS : 0;
  const answer = await (await orNull(request(url`v1/apps/${own.app}/queries/${own.name}?results=${wanted}`)))?.text();
  const report = answer && JSON.parse(answer);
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
  const warnings = report.warnings.map((text) => notice("warn", text));
  fill("query-notices", report.reason && notice("bad", report.reason), ...warnings, ...rejected);
  const isHalted = ["paused", "failed"].includes(report.state);
  byId("pause").hidden = isHalted;
  byId("resume").hidden = !isHalted;
  const targets = peers.filter((it) => it.alive && !it.draining && it.role === "node" && it.name !== report.owner);
  fill("move-to", ...targets.map(({ name }) => element("option", { value: name }, name)));
  byId("move").hidden = byId("move-to").hidden = targets.length === 0;
  report.rate = rateOf(own, report);
  fill("query-charts", ...CHARTS.map((chart, at) => card(chart, own.series[at], report)));
  const plan = report.explanation && element("pre", {}, report.explanation);
  fill("why", plan ?? empty("Only the node that runs it knows its plan."));
  drawText(own, report.text);
  byId("query-rows").hidden = report.text === null;
  fill("funnel", ...drawFunnel(report));
  if (wanted > 0) fill("last-results", resultTable(report, answer));
  const version = JSON.stringify([report.text, report.results]);
  [own.hasNews, own.version] = [version !== own.version, version];
}

onClick("query-actions", (_, button) => {
  const { app, name } = shown;
  const path =
    button.id === "move"
      ? url`v1/apps/${app}/queries/${name}/move?to=${byId("move-to").value}`
      : url`v1/apps/${app}/${button.id}?query=${name}`;
  act(button, "query-outcome", () => request(path, { method: "POST" }));
});
