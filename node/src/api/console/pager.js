// A list that the peer searches and cuts into pages.

import { request, url } from "./api.js";
import { failed } from "./contact.js";
import { byId, element, faint, grouped } from "./dom.js";

const PAGE = 50;

export class Pager {
  #skip = 0;
  #latest = 0;
  #range = faint("");
  #previous = element("button", { class: "previous" }, "Previous");
  #next = element("button", { class: "next" }, "Next");
  #search;
  #path;
  #draw;

  /**
   * @param {string} searchId The search field. The controls go after it.
   * @param {string} path
   * @param {(items: any[]) => void} draw
   */
  constructor(searchId, path, draw) {
    [this.#search, this.#path, this.#draw] = [byId(searchId), path, draw];
    this.#search.after(element("div", { class: "row pager" }, this.#range, this.#previous, this.#next));
    this.#search.addEventListener("input", () => this.#turnTo(0));
    this.#previous.addEventListener("click", () => this.#turnTo(this.#skip - PAGE));
    this.#next.addEventListener("click", () => this.#turnTo(this.#skip + PAGE));
  }

  /** @param {number} skip */
  #turnTo(skip) {
    this.#skip = Math.max(skip, 0);
    this.refresh().catch(failed);
  }

  async refresh() {
    const [own, skip] = [++this.#latest, this.#skip];
    const response = await request(this.#path + url`?search=${this.#search.value}&skip=${skip}&limit=${PAGE}`);
    const items = await response.json();
    if (own !== this.#latest) return;
    const total = Number(response.headers.get("dunlin-total"));
    if (skip > 0 && skip >= total) return this.#turnTo(Math.floor((total - 1) / PAGE) * PAGE);
    this.#range.textContent = total ? `${grouped(skip + 1)}–${grouped(skip + items.length)} of ${grouped(total)}` : "";
    this.#previous.disabled = skip === 0;
    this.#next.disabled = skip + PAGE >= total;
    this.#previous.hidden = this.#next.hidden = total <= PAGE;
    this.#draw(items);
  }
}
