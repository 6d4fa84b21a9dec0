// How a page says that it is loading, empty or failing.

/** @import { ComponentChildren } from "preact" */
/** @import { Live } from "../hooks.js" */
/** @import { IconName } from "./icon.jsx" */
import { useErrorBoundary } from "preact/hooks";
import { ApiError } from "../api/http.js";
import { printed, sentence } from "../format.js";
import { Icon } from "./icon.jsx";

/** @param {unknown} error */
export function explain(error) {
  const message = sentence(error instanceof Error ? error.message : String(error));
  return printed(error instanceof ApiError ? `${message} ${error.suggestion}`.trim() : message);
}

/** @param {{ error: unknown, children?: ComponentChildren }} props */
export const Problem = ({ error, children }) =>
  error ? (
    <div class="problem" role="alert">
      <Icon name="alert" />
      <p>
        {explain(error)} {children}
      </p>
    </div>
  ) : null;

/** @param {{ icon: IconName, title: string, children?: ComponentChildren }} props */
export const Empty = ({ icon, title, children }) => (
  <div class="empty">
    <Icon name={icon} />
    <h2>{title}</h2>
    {children}
  </div>
);

/**
 * Shows data once it has loaded. When a later load fails, the data stays, under the error.
 * @template Data
 * @param {{ live: Live<Data>, children: (data: Data) => ComponentChildren }} props
 */
export const Loaded = ({ live: { data, error }, children }) => (
  <>
    <Problem error={error}>{data !== undefined && "What you see may be out of date."}</Problem>
    {data !== undefined ? children(data) : !error && <div class="loading" role="status" aria-label="Loading" />}
  </>
);

/**
 * Keeps a reply that makes no sense, which a sandbox can send, from taking the whole page down.
 * @param {{ children: ComponentChildren }} props
 */
export function Contained({ children }) {
  const [error] = useErrorBoundary();
  return error ? <Problem error="this cannot be shown, since the reply was not as expected" /> : <>{children}</>;
}

/** @param {{ state: string }} props */
export const Badge = ({ state }) => (
  <span class="badge" data-state={state}>
    {state === "error" ? "failed" : state}
  </span>
);
