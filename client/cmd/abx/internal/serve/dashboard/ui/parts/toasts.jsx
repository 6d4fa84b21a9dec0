import { useEffect, useState } from "preact/hooks";
import { Icon } from "./icon.jsx";
import { explain } from "./status.jsx";

const shownMs = 4000;

/** @typedef {{ text: string, failed: boolean }} Toast */

/** @type {(toast: Toast) => void} */
let show = () => {};

/** @param {string} text */
export const announce = (text) => show({ text, failed: false });

/** @param {unknown} error */
export const announceFailure = (error) => show({ text: explain(error), failed: true });

/** Shows the latest announcement. A failure stays until it is dismissed or replaced. */
export function Toasts() {
  const [toast, setToast] = useState(/** @type {Toast | null} */ (null));
  show = setToast;
  useEffect(() => {
    const timer = toast && !toast.failed ? setTimeout(() => setToast(null), shownMs) : undefined;
    return () => clearTimeout(timer);
  }, [toast]);
  return (
    <div class="toasts" role="status">
      {toast && (
        <div class="toast" data-failed={toast.failed}>
          <p>{toast.text}</p>
          <button class="bare" aria-label="Dismiss" onClick={() => setToast(null)}>
            <Icon name="close" />
          </button>
        </div>
      )}
    </div>
  );
}
