/** @import { Envd } from "../api/envd.js" */
/** @import { FileEntry } from "../api/types" */
import { useEffect, useMemo, useState } from "preact/hooks";
import { bytes, printed, visible } from "../format.js";
import { useLive } from "../hooks.js";
import { Empty, Loaded } from "../parts/status.jsx";

const maxTextBytes = 256 << 10;
const maxImageBytes = 10 << 20;

// SVG is left out, and shown as text: it can hold scripts, and a blob's URL has the dashboard's origin.
const imageTypes = new Map([
  ["png", "image/png"],
  ["jpg", "image/jpeg"],
  ["jpeg", "image/jpeg"],
  ["gif", "image/gif"],
  ["webp", "image/webp"],
]);

/** @param {{ entry: FileEntry }} props */
const NoPreview = ({ entry }) => (
  <Empty icon="file" title="This file has no preview">
    <p>Download it to see its {bytes(Number(entry.size ?? 0))}.</p>
  </Empty>
);

/** @param {{ image: Blob, entry: FileEntry }} props */
function Picture({ image, entry }) {
  const url = useMemo(() => URL.createObjectURL(image), [image]);
  const [brokenURL, setBrokenURL] = useState("");
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  return url === brokenURL ? <NoPreview entry={entry} /> : <img class="picture" src={url} alt={visible(entry.name)} onError={() => setBrokenURL(url)} />;
}

/** @param {{ text: string, entry: FileEntry }} props */
function Text({ text, entry }) {
  if (text === "") return <Empty icon="file" title="This file is empty" />;
  if (text.includes("\0")) return <NoPreview entry={entry} />;
  return (
    <>
      <pre class="text" tabIndex={0}>
        {printed(text)}
      </pre>
      {Number(entry.size) > maxTextBytes && (
        <div class="footer">
          This is the first {bytes(maxTextBytes)} of {bytes(Number(entry.size))}.
        </div>
      )}
    </>
  );
}

/** @param {{ envd: Envd, entry: FileEntry }} props */
export function Preview({ envd, entry }) {
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    await envd.requireRunning(signal);
    const type = imageTypes.get(entry.name.toLowerCase().split(".").at(-1) ?? "");
    if (type && Number(entry.size) <= maxImageBytes) return new Blob([await envd.head(entry.path, maxImageBytes, signal)], { type });
    return (await envd.head(entry.path, maxTextBytes, signal)).text();
  };
  const live = useLive(load, Infinity, [envd]);
  return <Loaded live={live}>{(content) => (content instanceof Blob ? <Picture image={content} entry={entry} /> : <Text text={content} entry={entry} />)}</Loaded>;
}
