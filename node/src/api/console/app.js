// The page on which an app, or one of its queries, is edited.
//
// It knows three texts: the one in the editor, the `base` that the edit began from, and the cluster's `present` one.
// While the first two are equal the editor follows the cluster. Otherwise its text is a draft, which only the user
// discards, and a present text that differs from the base is someone else's change.

import { act, ask, describe } from "./actions.js";
import { json, request, url } from "./api.js";
import { address, badge, byId, element, faint, fill, notice, onClick, size } from "./dom.js";
import * as drafts from "./drafts.js";
import { area, jumpTo, mark, setText } from "./editor.js";
import { drawHistory, rollBack } from "./history.js";
import { outcome, pathOf, propose } from "./review.js";
import { may } from "./session.js";
import { loadSource, versionsOf } from "./source.js";

const CHECK_AFTER_MS = 400;
/** A text area lays out all its text at once, which for megabytes takes many seconds. */
const MAX_EDITED_CHARS = 300_000;
const nameField = byId("app-name");
/** `app` is unset for a new app. `present` is undefined until it is loaded, and null if it does not exist. */
let page;
let findings = [];
let timer;

const isDirty = () => area.value !== (page.base ?? "");

/** @type {(app?: string, query?: string) => void} */
export function open(app, query) {
  const key = address(["apps", app, query].filter(Boolean));
  // A new app's page stays as it is when the app has been created, with the answer in view.
  if (key === page?.key) return;
  const draft = drafts.get(key);
  page = { key, app, query, base: draft?.base ?? null, present: app ? undefined : null };
  nameField.value = draft?.name ?? "";
  setText(draft?.text ?? "");
  area.scrollTo(0, 0);
  report([]);
  fill("history");
  draw();
}

function draw() {
  const { app, query, base, present } = page;
  const isLarge = present?.text.length > MAX_EDITED_CHARS && !isDirty();
  const isGone = Boolean(app) && present === null;
  const title = element("h2", {}, [app, query].filter(Boolean).join(" / ") || "New app");
  fill("app-title", title, present && faint(`version ${present.version}`), isDirty() && badge("unsaved"));
  nameField.hidden = Boolean(app);
  byId("code").hidden = byId("submit").hidden = isLarge || (present === undefined && !isDirty());
  byId("discard").hidden = !isDirty();
  for (const id of ["remove", "app-queries"]) byId(id).hidden = !present;
  for (const id of ["pause-app", "resume-app", "history-part"]) byId(id).hidden = !present || Boolean(query);
  area.readOnly = !may("edit");
  fill(
    "app-notices",
    isGone && notice("bad", `There is no such ${query ? "query" : "app"}. It has been removed, or never existed.`),
    present && isDirty() && present.text !== base && notice("warn", "Someone else has changed this since you began."),
    isLarge && notice("accent", `This app has ${size(present.text.length)} of text. Edit its queries one at a time.`),
    present?.reason && notice("bad", present.reason),
    ...(present?.conflicts ?? []).map((text) =>
      notice("warn", `A concurrent edit lost to this one:\n\n${text.slice(0, MAX_EDITED_CHARS)}`),
    ),
  );
}

function followPresent() {
  const text = page.present?.text;
  page.base = text === undefined || text.length > MAX_EDITED_CHARS ? null : text;
  setText(page.base ?? "");
  keepDraft();
}

function keepDraft() {
  drafts.set(page.key, isDirty() ? { text: area.value, base: page.base, name: nameField.value } : null);
  draw();
}

export async function refresh() {
  const own = page;
  if (!own.app) return draw();
  const versions = await versionsOf(own.app);
  const version = versions.at(-1)?.version ?? null;
  const present = version === own.version ? own.present : await loadSource(own.app, own.query);
  if (own !== page) return;
  const isChanged = present !== own.present;
  Object.assign(page, { version, present });
  // The text of a removed app stays, since this may be its last copy.
  if (isChanged && present && (!isDirty() || present.text === area.value)) followPresent();
  drawHistory(versions);
  draw();
}

/** @type {(found: import("./editor.js").Finding[], tone?: string, ...notices: (Element | false)[]) => void} */
function report(found, tone, ...notices) {
  clearTimeout(timer);
  findings = found;
  mark(found);
  const explain = ({ line, message, help }, at) => {
    const jump = element("button", { class: "small", "data-finding": String(at) }, `Line ${line}`);
    return notice(tone, jump, " ", [message, help].filter(Boolean).join("; "));
  };
  fill("findings", ...notices, ...found.map(explain));
}

/** Has the peer compile the text. Only what it finds in the text is shown: other errors are for Submit to report. */
async function check() {
  const [own, text] = [page, area.value];
  const path = pathOf({ app: own.app || nameField.value || "app", query: own.query });
  const answer = await json(`${path}?dry-run=true`, { method: "PUT", body: text }).catch((error) => error);
  if (own !== page || text !== area.value || own.checkedText === text) return;
  report(answer.diagnostics ?? answer.warnings ?? [], answer.diagnostics ? "bad" : "warn");
}

/**
 * Makes a change to the app, and reports on it if its page is still open.
 * @type {(button: Element, change: (own: object) => Promise<?object>) => Promise<void>}
 */
function edit(button, change) {
  const own = page;
  // A check that is under way must not replace the answer.
  own.checkedText = area.value;
  report([]);
  return act(button, "findings", async () => {
    try {
      const answer = await change(own);
      if (answer && own === page) report(button.id === "submit" ? answer.warnings : [], "warn", ...outcome(answer));
    } catch (error) {
      if (own !== page) return;
      if (error.diagnostics?.length && button.id === "submit") report(error.diagnostics, "bad");
      else if (error.status === 412) report([], "bad", notice("bad", `Nothing was changed: ${error.cause}.`));
      else report([], "bad", notice("bad", describe(error)));
    }
    byId("findings").scrollIntoView({ block: "nearest" });
  });
}

/** @type {(own: object, text: string) => Promise<?object>} */
async function create(own, text) {
  if (!nameField.reportValidity()) return null;
  const app = nameField.value;
  const answer = await json(pathOf({ app }), { method: "PUT", headers: { "if-none-match": "*" }, body: text });
  if (own === page) {
    drafts.set(own.key, null);
    Object.assign(page, { key: address(["apps", app]), app, present: { text, version: answer.version } });
    if (location.hash === address(["apps"])) location.replace(page.key);
  }
  return answer;
}

/** @type {(own: object, text: string) => Promise<?object>} */
async function update(own, text) {
  const present = await loadSource(own.app, own.query);
  const name = [own.app, own.query].filter(Boolean).join("/");
  const isStale = Boolean(present) && present.text !== own.base;
  const warning = isStale && "Someone else has changed this since you began. Your text would undo their change.";
  return propose(own, text, present, { title: `Change ${name}?`, verb: isStale ? "Overwrite" : "Apply", warning });
}

byId("submit").addEventListener("click", ({ target }) =>
  edit(target, async (own) => {
    const text = area.value;
    const answer = await (own.app ? update : create)(own, text);
    if (answer && own === page) {
      page.base = text;
      page.present &&= { ...page.present, text };
      page.version = undefined;
      keepDraft();
    } else if (answer && drafts.get(own.key)?.text === text) drafts.set(own.key, null);
    return answer;
  }),
);

byId("remove").addEventListener("click", ({ target }) =>
  edit(target, async ({ app, query, present }) => {
    const loss = query ? "Its state is dropped." : "The state of its queries and its history are dropped.";
    if (!(await ask(`Remove ${query ?? app}?`, "Remove", loss))) return null;
    return json(pathOf({ app, query }), { method: "DELETE", headers: { "if-match": `"${present.version}"` } });
  }),
);

for (const [verb, done] of [["pause", "Paused. Its queries miss no event."], ["resume", "Resumed."]]) {
  byId(`${verb}-app`).addEventListener("click", ({ target }) =>
    act(target, "findings", async () => {
      await request(url`v1/apps/${page.app}/${verb}`, { method: "POST" });
      fill("findings", notice("good", done));
    }),
  );
}

byId("discard").addEventListener("click", async () => {
  if (!(await ask("Discard your changes?", "Discard"))) return;
  followPresent();
  report([]);
});
byId("app-queries").addEventListener("click", () => (byId("search").value = `${page.app}/${page.query ?? ""}`));
onClick("history", ({ version }, button) => edit(button, ({ app }) => rollBack(app, version)));
onClick("findings", ({ finding }) => jumpTo(findings[finding]));
nameField.addEventListener("input", keepDraft);
area.addEventListener("input", () => {
  keepDraft();
  page.checkedText = undefined;
  clearTimeout(timer);
  timer = setTimeout(check, CHECK_AFTER_MS);
});
