/** @import { ComponentChildren } from "preact" */
/** @import { Sandbox } from "../api/types" */
/** @import { IconName } from "./icon.jsx" */
import { useEffect, useRef, useState } from "preact/hooks";
import { dateAndTime, duration } from "../format.js";
import { useNow, useShortcut } from "../hooks.js";
import { Icon } from "./icon.jsx";
import { announceFailure } from "./toasts.jsx";

/**
 * A button that is busy while its action runs, and announces a failure. Given `of`, it shows only
 * its icon, and is named for what it acts on.
 * @param {{ icon: IconName, label: string, of?: string, kind?: "primary" | "danger", action: () => unknown }} props
 */
export function Button({ icon, label, of, kind, action }) {
  const [busy, setBusy] = useState(false);
  const run = async () => {
    if (busy) return;
    setBusy(true);
    try {
      await action();
    } catch (error) {
      announceFailure(error);
    }
    setBusy(false);
  };
  // A disabled button would lose the keyboard's focus.
  return (
    <button type="button" class={`${kind ?? ""} ${of ? "bare" : ""}`} aria-disabled={busy} aria-label={of && `${label} ${of}`} title={of && label} onClick={run}>
      <Icon name={icon} />
      {!of && label}
    </button>
  );
}

/**
 * A page's heading. It takes the focus when the page opens, so that the keyboard and a screen reader start there.
 * @param {{ title: string, beside?: ComponentChildren, below?: ComponentChildren, children?: ComponentChildren }} props
 */
export function Heading({ title, beside, below, children }) {
  const heading = useRef(/** @type {HTMLHeadingElement | null} */ (null));
  useEffect(() => {
    if (document.activeElement === document.body || document.activeElement?.closest(".top")) heading.current?.focus();
  }, []);
  useEffect(() => {
    document.title = `${title} · abx`;
  }, [title]);
  return (
    <div class="heading">
      <div>
        <div class="title">
          <h1 ref={heading} tabIndex={-1}>
            {title}
          </h1>
          {beside}
        </div>
        {below && <p class="facts">{below}</p>}
      </div>
      <div class="actions">{children}</div>
    </div>
  );
}

/** @param {{ label: string, value: string, onChange: (value: string) => void }} props */
export function Search({ label, value, onChange }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  useShortcut("/", () => input.current?.focus());
  return (
    <div class="search">
      <Icon name="search" />
      <input ref={input} type="search" aria-label={label} aria-keyshortcuts="/" placeholder={label} value={value} onInput={(event) => onChange(event.currentTarget.value)} />
      {!value && <kbd aria-hidden="true">/</kbd>}
    </div>
  );
}

/**
 * @template Value
 * @param {{ label: string, options: [Value, string][], value: Value, onChange: (value: Value) => void }} props
 */
export const Choice = ({ label, options, value, onChange }) => (
  <div class="choice" role="group" aria-label={label}>
    {options.map(([option, text]) => (
      <button key={option} aria-pressed={option === value} onClick={() => onChange(option)}>
        {text}
      </button>
    ))}
  </div>
);

/** @param {{ time: string }} props */
export function Ago({ time }) {
  const elapsed = useNow() - Date.parse(time);
  return (
    <time dateTime={time} title={dateAndTime(time)}>
      {elapsed < 5000 ? "just now" : `${duration(elapsed)} ago`}
    </time>
  );
}

const soonMs = 60_000;
// A sandbox that does not expire has a deadline that is decades away.
const neverMs = 10 * 365 * 86_400_000;

/** @param {{ sandbox: Sandbox }} props */
export function Deadline({ sandbox: { endAt: time, state, lifecycle } }) {
  const left = Date.parse(time) - useNow();
  if (left > neverMs) return <span>does not expire</span>;
  return (
    <time dateTime={time} title={dateAndTime(time)} class={left < soonMs ? "soon" : ""}>
      {state === "running" && lifecycle?.onTimeout === "pause" ? "pauses" : "ends"} in {duration(left)}
    </time>
  );
}
