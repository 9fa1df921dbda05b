// A figure over the last two minutes. Peers keep no history, so it holds what this page has seen.

import { element } from "./dom.js";

const SPAN_MS = 120_000;
/** Samples that lie further apart are not joined, since nothing is known of the time between them. */
const GAP_MS = 5000;

export class Series {
  /** @type {{at: number, value: number}[]} */
  #samples = [];

  /** @param {number | undefined} value Undefined if it is not known now. */
  add(value) {
    const at = Date.now();
    this.#samples = this.#samples.filter((sample) => at - sample.at < SPAN_MS);
    if (value !== undefined) this.#samples.push({ at, value });
  }

  get peak() {
    return Math.max(0, ...this.#samples.map(({ value }) => value));
  }

  /**
   * @param {string} tone
   * @param {number} top The value at the upper edge.
   */
  draw(tone, top = this.peak || 1) {
    const now = Date.now();
    const runs = [];
    this.#samples.forEach(({ at, value }, index) => {
      if (index === 0 || at - this.#samples[index - 1].at > GAP_MS) runs.push([]);
      runs.at(-1).push([100 - (100 * (now - at)) / SPAN_MS, 98 - 94 * Math.min(value / top, 1)]);
    });
    const line = (run) => `M${run[0]}L${run.join(" ")}`;
    const area = (run) => `${line(run)}V100H${run[0][0]}Z`;
    return element(
      "svg",
      { class: `chart ${tone}`, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      element("path", { class: "area", d: runs.map(area).join("") }),
      element("path", { class: "line", d: runs.map(line).join("") }),
    );
  }
}
