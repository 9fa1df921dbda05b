// How many of a query's events have got how far.

import { element, empty, faint, grouped } from "./dom.js";

/** In hundredths of the longest bar. A few rows among millions must not look like none. */
const LEAST_WIDTH = 0.5;

/** @typedef {{name: string, count: number, note?: string}} Stage */

/** @type {(report: {events: object, funnel: ?object}) => Stage[]} */
function stages({ events, funnel }) {
  const arrivals = Object.entries(events).map(([stream, count]) => ({ name: `Events of ${stream}`, count }));
  if (!funnel) return arrivals;
  const steps = funnel.steps.map(({ passed, waiting }, at) => ({
    name: `Past step ${at + 1}`,
    count: passed,
    note: waiting > 0 ? ` (${grouped(waiting)} waiting)` : "",
  }));
  return [
    ...arrivals,
    ...(funnel.received === null ? [] : [{ name: "Let through by the index", count: funnel.received }]),
    ...steps,
    { name: "Reached select", count: funnel.selected },
    { name: "Results", count: funnel.results },
  ];
}

/** @type {(report: {events: object, funnel: ?object}) => (Element | false)[]} */
export function drawFunnel(report) {
  const all = stages(report);
  const most = Math.max(...all.map(({ count }) => count));
  const draw = ({ name, count, note }) => {
    const width = count && Math.max((100 * count) / most, LEAST_WIDTH);
    const frame = { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" };
    const bar = element("svg", frame, element("path", { d: `M0 0H${width}V1H0Z` }));
    const label = element("span", {}, name, faint(note ?? ""));
    return element("div", { class: "stage" }, label, bar, element("b", {}, grouped(count)));
  };
  return [...all.map(draw), !report.funnel && empty("Only the node that runs it can tell its steps. Their counts are kept.")];
}
