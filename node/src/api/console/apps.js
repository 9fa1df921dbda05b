// The apps, and an editor that has the peer check the text as it is typed.

import { json, url } from "./api.js";
import { badge, byId, element, fill, link, notice } from "./dom.js";

const CHECK_AFTER_MS = 400;
const MAX_LISTED = 500;
const [name, text] = [byId("app-name"), byId("app-text")];
let shown;
let timer;

export async function open(app) {
  if (app === shown) return;
  const found = app && (await json(url`v1/apps/${app}`));
  [shown, name.value, text.value] = [app, app ?? "", found?.text ?? ""];
  const lost = (found?.conflicts ?? []).map((other) => notice("warn", `A concurrent edit lost to this one:\n\n${other}`));
  show([], ...(found?.reason ? [notice("bad", found.reason)] : []), ...lost);
}

export async function refresh() {
  const apps = (await json("v1/apps")).slice(0, MAX_LISTED);
  const links = apps.map((app) => link(["apps", app.name], app.name === shown, app.name, badge(app.state)));
  fill("app-list", link(["apps"], !shown, "+ New app"), ...links);
  byId("remove").disabled = !apps.some((app) => app.name === name.value);
}

/** Underlines the findings, in a copy of the text that lies behind the editor. */
function show(findings, ...notices) {
  const lines = findings.length ? text.value.split("\n") : [];
  const pieces = document.createDocumentFragment();
  lines.forEach((line, at) => {
    const found = findings.find((finding) => finding.line === at + 1);
    if (!found) return pieces.append(`${line}\n`);
    const characters = [...line];
    const before = characters.splice(0, found.column - 1).join("");
    const marked = characters.splice(0, Math.max(found.length, 1)).join("");
    pieces.append(before, element("mark", {}, marked || " "), `${characters.join("")}\n`);
  });
  byId("marks").replaceChildren(pieces);
  followScroll();
  fill("findings", ...notices);
}

const followScroll = () => byId("marks").scrollTo(text.scrollLeft, text.scrollTop);
const explain = (tone) => (found) => notice(tone, `Line ${found.line}: ${[found.message, found.help].filter(Boolean).join("; ")}`);

async function edit(path, options, describe) {
  clearTimeout(timer);
  const sent = text.value;
  try {
    const receipt = await json(path, options);
    if (sent === text.value) show(receipt.warnings, ...describe(receipt), ...receipt.warnings.map(explain("warn")));
  } catch (error) {
    const notices = error.diagnostics?.map(explain("bad")) ?? [notice("bad", error.message)];
    if (sent === text.value) show(error.diagnostics ?? [], ...notices);
  }
}

const outcome = ({ state, started, kept, stopped, stopped_queries }) => [
  state === "pending"
    ? notice("warn", "Pending: this peer is cut off, and passes the change on when it is back.")
    : notice("good", `Done. Queries started: ${started}, kept: ${kept}, stopped: ${stopped}.`),
  ...(stopped > 0 ? [notice("warn", `Dropped the state of: ${stopped_queries.slice(0, 20).join(", ")}`)] : []),
];

text.addEventListener("scroll", followScroll);
text.addEventListener("input", () => {
  byId("marks").replaceChildren();
  clearTimeout(timer);
  const check = () => edit(url`v1/apps/${name.value || "app"}?dry-run=true`, { method: "PUT", body: text.value }, () => []);
  timer = setTimeout(text.value.trim() ? check : () => show([]), CHECK_AFTER_MS);
});
byId("editor").addEventListener("submit", (event) => {
  event.preventDefault();
  edit(url`v1/apps/${name.value}`, { method: "PUT", body: text.value }, outcome);
});
byId("remove").addEventListener("click", () => {
  if (confirm(`Remove ${name.value}, with the state of its queries?`)) {
    edit(url`v1/apps/${name.value}`, { method: "DELETE" }, outcome);
  }
});
