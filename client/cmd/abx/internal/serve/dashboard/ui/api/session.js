// The key is kept in sessionStorage, which belongs to one origin and one tab. A cookie would
// not do: a sandbox's page on a subdomain could set one, and make the browser send ours.

const storageName = "abx.key";

export const currentKey = () => sessionStorage.getItem(storageName);

/** Fires "change" at each sign-in and sign-out. The event's detail says why the user was signed out. */
export const session = new EventTarget();

/** @param {string} key */
export function signIn(key) {
  sessionStorage.setItem(storageName, key);
  session.dispatchEvent(new CustomEvent("change", { detail: "" }));
}

export function signOut(reason = "") {
  sessionStorage.removeItem(storageName);
  session.dispatchEvent(new CustomEvent("change", { detail: reason }));
}

/**
 * Finds the key in what was pasted, which may be the whole line that `abx serve` prints.
 * @param {string} pasted
 */
export const keyIn = (pasted) =>
  pasted.trim().replace(/^(export\s+)?E2B_API_KEY=/, "").replace(/^(["'])(.*)\1$/, "$2");
