// The server. The token comes in the link's fragment, which a browser never sends.

export function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  localStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", "#runs");
}

export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, v]) => v));

async function request(path, options, timeoutMs) {
  const headers = { authorization: `Bearer ${localStorage.getItem("token")}` };
  const signal = AbortSignal.timeout(timeoutMs);
  const response = await fetch(`/api/${path}`, { ...options, headers, signal }).catch(() => {
    throw new Error("The dashboard does not answer. Is 'perdure dashboard' still running?");
  });
  const body = await response.json().catch(() => ({ error: "The dashboard failed; see its terminal." }));
  if (!response.ok) throw new Error(body.error);
  return body;
}

/** Finding the calls that may be repeated takes long in a run with many children. */
export const LONG_MS = 600_000;

export const get = (path, fields = {}, timeoutMs = 30_000) => request(`${path}?${query(fields)}`, {}, timeoutMs);
export const post = (action) => request("act", { method: "POST", body: JSON.stringify(action) }, LONG_MS);
