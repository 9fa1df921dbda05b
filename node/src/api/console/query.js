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
  { title: "Results a second", read: (report) => report.results_per_second, format: (it) => grouped(+it.toFixed(1)) },
  { title: "Lag in offsets", read: (report) => report.lag, format: grouped },
  { title: "State", read: (report) => report.bytes, format: size },
];
let shown;

/** @type {(app: string, name: string) => void} */
export function open(app, name) {
  shown = { app, name, series: CHARTS.map(() => new Series()) };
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

/** @type {(query: {app: string, name: string}, results: number) => Promise<?string>} */
const fetchReport = async ({ app, name }, results) =>
  (await orNull(request(url`v1/apps/${app}/queries/${name}?results=${results}`)))?.text() ?? null;

function drawText({ app, name }, text) {
  fill("query-text", text ? element("pre", {}, ...highlight(text)) : empty("See the text of its app."));
  fill("query-edit", text ? link(["apps", app, unsharded(name)], false, "Open in the editor") : link(["apps", app], false, "Open its app"));
}

/** The peer has to search the log for them, so they are fetched only when there are others. */
async function drawResults(own, { text, results, funnel }) {
  const version = JSON.stringify([text, results]);
  if (own.version === version) return;
  const answer = await fetchReport(own, LAST_RESULTS);
  if (own !== shown || answer === null) return;
  own.version = version;
  const whenEmpty = (funnel?.results ?? results) === 0 ? "None yet." : "A short search of the log has found none.";
  fill("last-results", rowTable(parseRows(answer, "last_results").reverse(), [], false, whenEmpty));
}

export async function refresh({ peers }) {
  const own = shown;
  const report = JSON.parse(await fetchReport(own, 0));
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
  drawText(own, report.text);
  byId("query-rows").hidden = Boolean(report.connector);
  fill("funnel", ...drawFunnel(report));
  await drawResults(own, report);
}

onClick("query-actions", (_, button) => {
  const { app, name } = shown;
  const path =
    button.id === "move"
      ? url`v1/apps/${app}/queries/${name}/move?to=${byId("move-to").value}`
      : url`v1/apps/${app}/${button.id}?query=${name}`;
  act(button, "query-outcome", () => request(path, { method: "POST" }));
});
