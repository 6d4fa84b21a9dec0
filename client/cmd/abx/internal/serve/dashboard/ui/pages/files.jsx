/** @import { Envd } from "../api/envd.js" */
/** @import { FileEntry } from "../api/types" */
import { useEffect, useRef, useState } from "preact/hooks";
import { bytes, counted, visible } from "../format.js";
import { refresh, useLive } from "../hooks.js";
import { Ago, Button, Search } from "../parts/controls.jsx";
import { Dialog, openDialog } from "../parts/dialog.jsx";
import { Icon } from "../parts/icon.jsx";
import { Empty, Loaded } from "../parts/status.jsx";
import { announce, announceFailure } from "../parts/toasts.jsx";
import { link } from "../route.js";
import { Preview } from "./preview.jsx";

const maxRows = 500;

/** @param {FileEntry} entry */
const isDirectory = (entry) => entry.type === "FILE_TYPE_DIRECTORY";

const collator = new Intl.Collator(undefined, { numeric: true });

/** @type {(a: FileEntry, b: FileEntry) => number} */
const directoriesFirst = (a, b) => Number(isDirectory(b)) - Number(isDirectory(a)) || collator.compare(a.name, b.name);

/** @param {{ envd: Envd, entry: FileEntry, compact?: boolean }} props */
function DownloadButton({ envd, entry, compact }) {
  const download = async () => {
    const anchor = document.createElement("a");
    anchor.href = await envd.downloadURL(entry.path);
    anchor.download = entry.name;
    anchor.click();
  };
  return <Button icon="download" label="Download" of={compact ? visible(entry.name) : undefined} action={download} />;
}

/** @param {{ envd: Envd, directory: string, entries: FileEntry[] }} props */
function UploadButton({ envd, directory, entries }) {
  const picker = useRef(/** @type {HTMLInputElement | null} */ (null));
  /** @param {File[]} files */
  const upload = async (files) => {
    for (const file of files) {
      announce(`Uploading ${visible(file.name)}…`);
      await envd.upload(`${directory}/${file.name}`, file);
    }
    announce(`Uploaded ${counted(files.length, "file")}`);
  };
  /** @param {HTMLInputElement} input */
  const picked = (input) => {
    const files = [...(input.files ?? [])];
    input.value = "";
    const taken = files.filter((file) => entries.some(({ name }) => name === file.name));
    if (taken.length === 0) {
      upload(files).catch(announceFailure).finally(refresh);
      return;
    }
    openDialog(
      <Dialog title={`Replace ${counted(taken.length, "file")}?`} verb="Replace" danger submit={() => upload(files)}>
        <p>This directory already has {taken.map(({ name }) => visible(name)).join(", ")}.</p>
      </Dialog>,
    );
  };
  return (
    <>
      <input ref={picker} type="file" multiple hidden onChange={(event) => picked(event.currentTarget)} />
      <Button icon="upload" label="Upload" action={() => picker.current?.click()} />
    </>
  );
}

/** @param {{ id: string, path: string }} props */
function Breadcrumbs({ id, path }) {
  const names = path.split("/").filter(Boolean);
  const trail = useRef(/** @type {HTMLElement | null} */ (null));
  // The link that led here is gone, and the keyboard's place with it.
  useEffect(() => {
    if (document.activeElement === document.body) trail.current?.focus({ preventScroll: true });
  }, []);
  return (
    <nav class="breadcrumbs" aria-label="Path" ref={trail} tabIndex={-1}>
      <a href={link("sandboxes", id, "files", "/")} aria-label="Root directory">
        /
      </a>
      {names.map((name, index) => (
        <a key={index} href={link("sandboxes", id, "files", `/${names.slice(0, index + 1).join("/")}`)}>
          {visible(name)}
        </a>
      ))}
    </nav>
  );
}

/** @param {{ id: string, envd: Envd, entry: FileEntry }} props */
const Row = ({ id, envd, entry }) => (
  <tr>
    <td class="main">
      <Icon name={isDirectory(entry) ? "folder" : "file"} />
      {entry.rawName ? (
        <span title="This name is not UTF-8. Use the terminal for it.">{visible(entry.name)}</span>
      ) : (
        <a href={link("sandboxes", id, "files", entry.path)}>{visible(entry.name)}</a>
      )}
      {entry.linkText && <span class="muted"> → {visible(entry.linkText)}</span>}
    </td>
    <td class="muted number">{!isDirectory(entry) && bytes(Number(entry.size ?? 0))}</td>
    <td class="muted wide-only">
      <code>{entry.permissions}</code> {visible(entry.owner ?? "")}
    </td>
    <td class="muted optional">{entry.modifiedTime && <Ago time={entry.modifiedTime} />}</td>
    <td class="row-actions">{!isDirectory(entry) && !entry.rawName && <DownloadButton envd={envd} entry={entry} compact />}</td>
  </tr>
);

/** @param {{ id: string, envd: Envd, entries: FileEntry[], filter: string }} props */
function Listing({ id, envd, entries, filter }) {
  const found = entries.filter(({ name }) => name.toLowerCase().includes(filter.trim().toLowerCase()));
  if (found.length === 0) return <Empty icon="folder" title={entries.length > 0 ? "No name matches" : "This directory is empty"} />;
  return (
    <>
      <table class="files">
        <thead>
          <tr>
            <th>Name</th>
            <th class="number">Size</th>
            <th class="wide-only">Access</th>
            <th class="optional">Changed</th>
            <th>
              <span class="unseen">Actions</span>
            </th>
          </tr>
        </thead>
        <tbody>
          {found.slice(0, maxRows).map((entry) => (
            <Row key={entry.rawName ?? entry.name} id={id} envd={envd} entry={entry} />
          ))}
        </tbody>
      </table>
      {found.length > maxRows && (
        <div class="footer">
          These are the first {maxRows} of {found.length.toLocaleString()}. Filter to find the others.
        </div>
      )}
    </>
  );
}

/**
 * Shows a directory or a file. Without a path, it is the sandbox's work directory.
 * @param {{ id: string, envd: Envd, path?: string }} props
 */
export function Files({ id, envd, path = "." }) {
  const [filter, setFilter] = useState("");
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    await envd.requireRunning(signal);
    const { entry } = await envd.stat(path, signal);
    const entries = isDirectory(entry) ? ((await envd.list(entry.path, signal)).entries ?? []).sort(directoriesFirst) : undefined;
    return { entry, entries };
  };
  // Not at an interval: each call would count as use of the sandbox.
  const live = useLive(load, Infinity, [envd]);
  const { entry, entries } = live.data ?? {};
  return (
    <>
      <div class="toolbar">
        <Breadcrumbs id={id} path={entry?.path ?? (path === "." ? "/" : path)} />
        {entries && <Search label="Filter by name" value={filter} onChange={setFilter} />}
        <Button icon="refresh" label="Refresh" of="the files" action={refresh} />
        {entry && (entries ? <UploadButton envd={envd} directory={entry.path} entries={entries} /> : <DownloadButton envd={envd} entry={entry} />)}
      </div>
      <Loaded live={live}>
        {(shown) => (shown.entries ? <Listing id={id} envd={envd} entries={shown.entries} filter={filter} /> : <Preview envd={envd} entry={shown.entry} />)}
      </Loaded>
    </>
  );
}
