// Signs in and out, and hides the commands that the token does not allow.

import { ask } from "./actions.js";
import { json } from "./api.js";
import { byId, fill, notice } from "./dom.js";
import * as drafts from "./drafts.js";

const CHANGES = ["send", "edit", "operate"];

/** @type {(right: string) => boolean} */
export const may = (right) => !document.body.classList.contains(`no-${right}`);

/** It asks each time, since a team's rights can change while the page is open. */
export async function admit() {
  const token = await json("v1/token");
  for (const right of CHANGES) document.body.classList.toggle(`no-${right}`, !token.may.includes(right));
  byId("read-only").hidden = CHANGES.some(may);
  byId("sign-out").hidden = token.name === null;
  byId("sign-out").title = `Signed in as ${token.name}`;
  byId("login").hidden = true;
  byId("views").hidden = false;
}

/** @type {(refusal: {cause: string}) => void} */
export function refused({ cause }) {
  const wasHidden = byId("login").hidden;
  byId("login").hidden = false;
  byId("views").hidden = true;
  fill("login-outcome", sessionStorage.getItem("token") && notice("bad", cause));
  if (wasHidden) byId("token").focus();
}

/** @type {(then: () => void) => void} */
export function onSignIn(then) {
  byId("login").addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", byId("token").value.trim());
    byId("token").value = "";
    then();
  });
}

byId("sign-out").addEventListener("click", async () => {
  if (drafts.all().length > 0 && !(await ask("Sign out?", "Sign out", "Your unsaved text will be discarded."))) return;
  drafts.clear();
  sessionStorage.removeItem("token");
  // Nothing that the token has fetched stays in the page.
  location.reload();
});
