// The admin key, and the calls that need it.

const STORED_AS = "tidegate-admin-key";
const PATIENCE_MS = 4000;

/** `status` is undefined if no reply came. */
export class CallFailed extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export const fitsHeader = (key) => /^[\x20-\x7e]*$/.test(key);

export class Admin {
  #key = withStorage((storage) => storage.getItem(STORED_AS));

  get hasKey() {
    return Boolean(this.#key);
  }

  setKey(key) {
    this.#key = key;
    withStorage((storage) => (key ? storage.setItem(STORED_AS, key) : storage.removeItem(STORED_AS)));
  }

  async call(method, path) {
    if (!this.#key || !fitsHeader(this.#key)) throw new CallFailed("This needs the admin key.", 401);
    const headers = { authorization: `Bearer ${this.#key}` };
    let response, body;
    try {
      response = await fetch(path, { method, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
      body = parse(await response.text());
    } catch (error) {
      const late = error.name !== "TypeError";
      throw new CallFailed(late ? `No reply came within ${PATIENCE_MS / 1000} s.` : "The connection failed.");
    }
    if (response.ok && body) return body;
    const foreign = `The reply (HTTP ${response.status}) is not the gateway's.`;
    throw new CallFailed(body?.error?.message ?? foreign, response.status);
  }
}

/** Undefined for what is not JSON, such as a proxy's error page. */
export function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** The key of a `#key=` link, which is then gone from the address bar. */
export function takeKeyFromLink() {
  const given = /^#key=(.*)/.exec(location.hash)?.[1];
  if (given === undefined) return null;
  history.replaceState(null, "", location.pathname);
  try {
    return decodeURIComponent(given);
  } catch {
    return given;
  }
}

// A browser may forbid storage. The key then lasts until the page is reloaded.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}
