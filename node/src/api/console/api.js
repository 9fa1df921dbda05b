// Talks to the peer that served this page. The token lives as long as the tab.

export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    Object.assign(this, problem);
  }
}

export const useToken = (token) => sessionStorage.setItem("token", token.trim());

export async function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers });
  if (!response.ok) throw new Refusal(await response.json());
  return response;
}

export const json = async (path, options) => (await request(path, options)).json();

/** A tag for template strings, which escapes each value as a piece of a URL. */
export const url = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Keeps each number as it was written, since a long may not fit JavaScript's numbers. */
const exactly = (_, value, context) => (typeof value === "number" ? (context?.source ?? value) : value);

/**
 * For each piece of a JSON Lines answer, yields its last `most` events, how many it had, and the offset to resume
 * from. A line with only `next` is no event: it says how far the peer has read a quiet stream.
 */
export async function* latestEvents(response, most) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (partial + piece.value).split("\n");
    partial = lines.pop();
    if (lines.length === 0) continue;
    const last = JSON.parse(lines.at(-1));
    const rows = lines.filter((line) => !line.startsWith('{"next":'));
    yield [rows.slice(-most).map((line) => JSON.parse(line, exactly)), rows.length, last.next ?? last.offset + 1];
  }
}
