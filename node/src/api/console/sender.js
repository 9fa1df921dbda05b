// A form that sends events to a stream, once each.

import { act } from "./actions.js";
import { json, url } from "./api.js";
import { byId, fill, notice } from "./dom.js";

const EXAMPLES = { string: "text", object: "text", bool: true };
const field = byId("rows");
/** What has been typed for each stream. */
const typed = new Map();
let stream;
let producer;
let sequence;
/** The last request, until it is known to have been taken. */
let unconfirmed;

function renewProducer() {
  [producer, sequence] = [`console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`, 1];
}

/**
 * Only a cluster-wide stream takes events. The form is hidden for any other, and for none.
 * @type {(shown?: {name: string, app: ?string, attributes: {name: string, type: string}[]}) => void}
 */
export function offer(shown) {
  const name = shown && !shown.app ? shown.name : undefined;
  byId("sender").hidden = !name;
  if (name === stream) return;
  stream = name;
  fill("sent");
  if (!name) return;
  const example = shown.attributes.map(({ name, type }) => [name, EXAMPLES[type] ?? 1]);
  field.value = typed.get(name) ?? JSON.stringify(Object.fromEntries(example));
}

/** A repeat of a request that got no answer has the same number, so the cluster takes it only once. */
async function send() {
  const [path, body] = [url`v1/streams/${stream}/events`, field.value];
  if (unconfirmed && (unconfirmed.path !== path || unconfirmed.body !== body)) renewProducer();
  unconfirmed = { path, body };
  const headers = { "dunlin-producer": producer, "dunlin-sequence": String(sequence) };
  const { events, state, warnings } = await json(path, { method: "POST", headers, body });
  [unconfirmed, sequence] = [undefined, sequence + 1];
  const tone = warnings.length > 0 || state !== "committed" ? "warn" : "good";
  fill("sent", notice(tone, [`${events} ${state}`, ...warnings].join("; ")));
}

renewProducer();
field.addEventListener("input", () => typed.set(stream, field.value));
byId("send").addEventListener("click", ({ target }) => act(target, "sent", send));
