// Signs in and out, and finds out whether the token may only read.

import { ask } from "./actions.js";
import { request } from "./api.js";
import { byId, fill, notice } from "./dom.js";
import * as drafts from "./drafts.js";

let isKnown = false;

export const isReadOnly = () => document.body.classList.contains("read-only");

/** No route describes a token. This one takes no POST, and only a read-only token is refused before that is noticed. */
export async function admitted() {
  const hasToken = sessionStorage.getItem("token") !== null;
  if (hasToken && !isKnown) {
    const refusal = await request("v1/cluster", { method: "POST" }).catch((error) => error);
    if (!refusal.status) throw refusal;
    document.body.classList.toggle("read-only", refusal.status === 403);
    isKnown = true;
  }
  byId("sign-out").hidden = !hasToken;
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
    isKnown = false;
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
