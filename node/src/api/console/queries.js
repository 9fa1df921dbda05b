// The queries, a page at a time, and for a chosen one why it does or does not fire. The peer does the searching.

import { json, request, url } from "./api.js";
import { badge, byId, element, faint, fill, grouped, link, notice, table } from "./dom.js";

const PAGE = 50;
let skip = 0;
let asked = 0;
let chosen;

const row = (query) => [
  link(["apps", query.app], false, query.app),
  link(["queries", query.app, query.name], false, query.name),
  badge(query.state),
  query.owner ?? "–",
  grouped(query.lag),
  query.bytes === undefined ? "–" : grouped(query.bytes),
  query.reason ?? faint(query.connector?.description ?? ""),
];

export function open(app, name) {
  chosen = name && { app, name };
  byId("why").hidden = !chosen;
  fill("why");
}

async function explain({ app, name }) {
  const report = await json(url`v1/apps/${app}/queries/${name}`);
  const heading = element("div", { class: "row" }, element("strong", {}, `${app}/${name}`), badge(report.state));
  const reason = report.reason ? [notice("bad", report.reason)] : [];
  const rejected = report.rejected.map(({ stream, rows, last_cause }) =>
    notice("warn", `Rows rejected for ${stream}: ${grouped(rows)}. The last because ${last_cause}`),
  );
  fill("why", heading, ...reason, ...rejected, element("pre", {}, report.explanation ?? ""));
}

export async function refresh() {
  if (chosen) await explain(chosen);
  const requestNumber = ++asked;
  const response = await request(url`v1/queries?search=${byId("search").value}&skip=${skip}&limit=${PAGE}`);
  const queries = await response.json();
  if (requestNumber !== asked) return;
  const total = Number(response.headers.get("dunlin-total"));
  byId("range").textContent = total ? `${grouped(skip + 1)}–${grouped(skip + queries.length)} of ${grouped(total)}` : "";
  byId("previous").disabled = skip === 0;
  byId("next").disabled = skip + PAGE >= total;
  fill("query-list", table(["App", "Query", "State", "Owner", "Lag", "Bytes", ""], queries.map(row), "No queries."));
}

function turnTo(first) {
  skip = Math.max(first, 0);
  refresh();
}

byId("search").addEventListener("input", () => turnTo(0));
byId("previous").addEventListener("click", () => turnTo(skip - PAGE));
byId("next").addEventListener("click", () => turnTo(skip + PAGE));
