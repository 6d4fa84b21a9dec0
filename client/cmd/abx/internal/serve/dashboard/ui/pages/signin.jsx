import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { hasStatus } from "../api/http.js";
import { checkKey } from "../api/service.js";
import { keyIn, signIn } from "../api/session.js";
import { Problem } from "../parts/status.jsx";

/** @param {{ reason: string }} props */
export function SignInPage({ reason }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [error, setError] = useState(/** @type {unknown} */ (reason));
  const [busy, setBusy] = useState(false);
  useLayoutEffect(() => {
    document.title = "Sign in · abx";
    input.current?.focus();
  }, []);

  /** @param {Event} event */
  const submit = async (event) => {
    event.preventDefault();
    const key = keyIn(input.current?.value ?? "");
    if (!/^[ -~]+$/.test(key)) {
      setError("That is not a key: a key has only plain letters, digits and signs. Copy it again.");
      return;
    }
    setBusy(true);
    try {
      await checkKey(key);
      signIn(key);
    } catch (failure) {
      setError(hasStatus(failure, 401) ? "The service does not know this key. It may be mistyped, or revoked." : failure);
      setBusy(false);
      input.current?.select();
    }
  };
  return (
    <main class="signin">
      <form class="card" onSubmit={submit}>
        <img src="icon.svg" alt="" />
        <h1>Sign in to abx</h1>
        <label>
          API key
          <input ref={input} type="password" required autocomplete="off" placeholder="e2b_…" />
        </label>
        <Problem error={error} />
        <button class="primary" aria-disabled={busy}>
          Sign in
        </button>
        <p class="muted">The key is kept in this tab only. If you have none, the service's operator can make one:</p>
        <pre class="snippet">abx serve keys create --team NAME</pre>
      </form>
      <a class="muted" href="licenses.txt">
        Open-source licences
      </a>
    </main>
  );
}
