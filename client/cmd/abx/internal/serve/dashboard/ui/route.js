// The page is named in the URL's fragment, which never reaches the service or a proxy's log.

import { useEffect, useState } from "preact/hooks";

/** @param {string[]} parts */
export const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string[]} parts */
export function go(...parts) {
  location.hash = link(...parts);
}

/** @returns {(string | undefined)[]} */
function currentRoute() {
  try {
    const parts = location.hash.replace(/^#\/?/, "").split("/").filter(Boolean).map(decodeURIComponent);
    // These become parts of API paths, in which the browser would resolve them.
    return parts.some((part) => part === "." || part === "..") ? ["unknown"] : parts;
  } catch {
    return ["unknown"]; // a stray %
  }
}

export function useRoute() {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const update = () => setRoute(currentRoute());
    update();
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}
