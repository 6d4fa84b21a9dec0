/** @import { Key } from "../api/types" */
import { useRef, useState } from "preact/hooks";
import { createKey, listKeys, renameKey, revokeKey } from "../api/service.js";
import { signOut } from "../api/session.js";
import { visible } from "../format.js";
import { useLive, useShortcut } from "../hooks.js";
import { Ago, Button, Heading } from "../parts/controls.jsx";
import { Dialog, openDialog } from "../parts/dialog.jsx";
import { Empty, Loaded } from "../parts/status.jsx";
import { announce } from "../parts/toasts.jsx";

/** @param {Key} key */
const labelOf = ({ name, mask }) => (name ? visible(name) : `Key …${mask.maskedValueSuffix}`);

/** @param {{ name?: string }} props */
const NameField = ({ name }) => (
  <label>
    Name
    <input name="name" required defaultValue={name} autocomplete="off" placeholder="Where it is used, such as ci or laptop" />
  </label>
);

/** @param {{ secret: string }} props */
function SecretDialog({ secret }) {
  const field = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [label, setLabel] = useState("Copy");
  const copy = () => {
    field.current?.select();
    // navigator.clipboard is missing on pages that are served without TLS.
    setLabel(document.execCommand("copy") ? "Copied" : "Press Ctrl+C");
  };
  return (
    <Dialog title="Copy your new key">
      <p>It is shown this once. The service keeps only its digest.</p>
      <div class="secret">
        <input ref={field} aria-label="The new key" readOnly value={secret} onFocus={(event) => event.currentTarget.select()} />
        <Button icon="copy" label={label} kind="primary" action={copy} />
      </div>
    </Dialog>
  );
}

const CreateKeyDialog = () => (
  <Dialog title="New key" verb="Create" submit={async (field) => <SecretDialog secret={(await createKey(field("name"))).key} />}>
    <NameField />
  </Dialog>
);

/** @param {{ apiKey: Key }} props */
const RenameDialog = ({ apiKey }) => (
  <Dialog title="Rename the key" verb="Rename" submit={(field) => renameKey(apiKey.id, field("name"))}>
    <NameField name={apiKey.name} />
  </Dialog>
);

/** @param {{ apiKey: Key }} props */
function RevokeDialog({ apiKey }) {
  const revoke = async () => {
    await revokeKey(apiKey.id);
    if (apiKey.current) signOut("You revoked the key that you were signed in with.");
    else announce(`Revoked ${labelOf(apiKey)}`);
  };
  return (
    <Dialog title={`Revoke ${labelOf(apiKey)}?`} verb="Revoke" danger submit={revoke}>
      <p>Within five seconds it stops working, and so do the sandbox tokens that it was given. Sandboxes keep running.</p>
      {apiKey.current && <strong>You are signed in with this key, and will be signed out.</strong>}
    </Dialog>
  );
}

/** @param {{ keys: Key[] }} props */
const KeyTable = ({ keys }) => (
  <table>
    <thead>
      <tr>
        <th>Key</th>
        <th class="optional">Created</th>
        <th>Last used</th>
        <th>
          <span class="unseen">Actions</span>
        </th>
      </tr>
    </thead>
    <tbody>
      {keys.map((key) => (
        <tr key={key.id}>
          <td class="main">
            <strong>{labelOf(key)}</strong>
            <small>
              <code>
                {key.mask.prefix}…{key.mask.maskedValueSuffix}
              </code>
              {key.current && " · signed in"}
            </small>
          </td>
          <td class="optional muted">
            <Ago time={key.createdAt} />
          </td>
          <td class="muted">{key.lastUsed ? <Ago time={key.lastUsed} /> : "never"}</td>
          <td class="row-actions">
            <Button icon="pencil" label="Rename" of={labelOf(key)} action={() => openDialog(<RenameDialog apiKey={key} />)} />
            <Button icon="trash" label="Revoke" kind="danger" of={labelOf(key)} action={() => openDialog(<RevokeDialog apiKey={key} />)} />
          </td>
        </tr>
      ))}
    </tbody>
  </table>
);

const NoKeys = () => (
  <Empty icon="key" title="Your team has no stored keys">
    <p>You signed in with a key from the service's own settings, which only its operator can take out.</p>
  </Empty>
);

export function KeysPage() {
  const live = useLive(listKeys, 5000);
  const create = () => openDialog(<CreateKeyDialog />);
  useShortcut("n", create);
  return (
    <>
      <Heading title="Keys" below="Each key can do all that your team can">
        <Button icon="plus" label="New key" kind="primary" action={create} />
      </Heading>
      <Loaded live={live}>{(keys) => <div class="card">{keys.length > 0 ? <KeyTable keys={keys} /> : <NoKeys />}</div>}</Loaded>
    </>
  );
}
