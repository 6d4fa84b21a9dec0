/** @import { ComponentChildren, VNode } from "preact" */
import { isValidElement } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { refresh } from "../hooks.js";
import { Problem } from "./status.jsx";
import { announceFailure } from "./toasts.jsx";

/** @type {(dialog: VNode | null) => void} */
let show = () => {};

/** @param {VNode} dialog */
export const openDialog = (dialog) => show(dialog);

/** Holds the open dialog outside the page, where a row that disappears cannot take it along. */
export function Dialogs() {
  const [dialog, setDialog] = useState(/** @type {VNode | null} */ (null));
  show = setDialog;
  return dialog;
}

/**
 * A modal form. It closes when `submit` succeeds, and otherwise shows why not and keeps what was
 * typed. If `submit` returns a dialog, that one opens next. Without `submit` it only informs.
 * @param {{ title: string, verb?: string, danger?: boolean, submit?: (field: (name: string) => string) => Promise<unknown>, children: ComponentChildren }} props
 */
export function Dialog({ title, verb, danger, submit, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState(/** @type {unknown} */ (null));
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => {
    if (!dialog.current) return; // it is gone, and another may have taken its place
    dialog.current.close(); // gives the focus back
    show(null);
  };

  /** @param {HTMLFormElement} form */
  const run = async (form) => {
    if (busy || !submit) return;
    const fields = new FormData(form);
    setBusy(true);
    setError(null);
    try {
      const next = await submit((name) => String(fields.get(name) ?? "").trim());
      close();
      if (isValidElement(next)) show(next);
    } catch (failure) {
      if (dialog.current) setError(failure);
      else announceFailure(failure); // the user did not wait
    }
    setBusy(false);
    refresh();
  };
  return (
    <dialog ref={dialog} aria-labelledby="dialog-title" onClose={close}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          run(event.currentTarget);
        }}
      >
        <h2 id="dialog-title">{title}</h2>
        {children}
        <Problem error={error} />
        <div class="actions">
          <button type="button" onClick={close}>
            {submit ? "Cancel" : "Done"}
          </button>
          {submit && (
            <button class={danger ? "primary danger" : "primary"} aria-disabled={busy}>
              {verb}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}
