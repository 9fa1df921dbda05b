// Talks to the peer that served this page. The token lives as long as the tab.

/** A frozen peer accepts connections and never answers, so every request has a deadline. */
const READ_TIMEOUT_MS = 15_000;
const WRITE_TIMEOUT_MS = 120_000;

/** An error that the peer has answered with. It has the fields of the problem document. */
export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    Object.assign(this, problem);
  }
}

/** @type {(path: string, options?: RequestInit) => Promise<Response>} */
export async function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const deadline = AbortSignal.timeout(options.method ? WRITE_TIMEOUT_MS : READ_TIMEOUT_MS);
  const signal = options.signal ? AbortSignal.any([options.signal, deadline]) : deadline;
  // Without `no-store`, a browser queues a request behind an unanswered one for the same address.
  const response = await fetch(path, { ...options, headers, signal, cache: "no-store" });
  if (response.ok) return response;
  // A proxy's error page is not JSON.
  const cause = `HTTP status ${response.status}`;
  throw new Refusal(await response.json().catch(() => ({ status: response.status, cause, detail: cause })));
}

/** @type {(path: string, options?: RequestInit) => Promise<any>} */
export const json = async (path, options) => (await request(path, options)).json();

/**
 * Gives null for what does not exist.
 * @type {<T>(answer: Promise<T>) => Promise<?T>}
 */
export const orNull = (answer) => answer.catch((error) => (error.status === 404 ? null : Promise.reject(error)));

/** @type {(path: string) => Promise<any>} */
export const find = (path) => orNull(json(path));

/** A tag for template strings, which escapes each value as a piece of a URL. */
export const url = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));
