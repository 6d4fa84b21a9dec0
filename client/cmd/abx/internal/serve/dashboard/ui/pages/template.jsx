/** @import { Build, LogEntry } from "../api/types" */
import { useLayoutEffect, useRef } from "preact/hooks";
import { hasStatus } from "../api/http.js";
import { deleteTemplate, getBuildProgress, getTemplate, listTags } from "../api/service.js";
import { clock, counted, printed, timeTaken } from "../format.js";
import { useLive } from "../hooks.js";
import { Ago, Button, Heading } from "../parts/controls.jsx";
import { Dialog, openDialog } from "../parts/dialog.jsx";
import { Badge, Loaded, Problem } from "../parts/status.jsx";
import { go, link } from "../route.js";
import { CreateDialog } from "./actions.jsx";

const maxLines = 5000;
const linesPerReply = 100;

/** @param {{ id: string, build: Build }} props */
function BuildLog({ id, build }) {
  const read = useRef({ count: 0, lines: /** @type {LogEntry[]} */ ([]) });
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    for (;;) {
      const { reason, logEntries } = await getBuildProgress(id, build.buildID, read.current.count, signal);
      signal.throwIfAborted(); // the next load reads the same lines
      const fresh = logEntries ?? [];
      read.current = { count: read.current.count + fresh.length, lines: [...read.current.lines, ...fresh].slice(-maxLines) };
      if (fresh.length < linesPerReply) return { ...read.current, reason };
    }
  };
  const live = useLive(load, build.finishedAt ? Infinity : 1000);

  // The log follows its end, unless the user has scrolled away from it.
  const log = useRef(/** @type {HTMLDivElement | null} */ (null));
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current) log.current?.scrollTo(0, log.current.scrollHeight);
  }, [live.data?.count]);

  return (
    <Loaded live={live}>
      {({ count, lines, reason }) => (
        <>
          <Problem error={reason && `the build failed: ${reason.message}`} />
          <div
            class="log"
            role="log"
            aria-label="Build log"
            tabIndex={0}
            ref={log}
            onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => (following.current = scrollHeight - scrollTop - clientHeight < 20)}
          >
            {count === 0 && <p>Nothing has been logged.</p>}
            {count > maxLines && <p>The first {counted(count - maxLines, "line")} are not shown.</p>}
            {lines.map(({ timestamp, level, message }, index) => (
              <p key={count - lines.length + index} data-level={level}>
                <time dateTime={timestamp}>{clock(timestamp)}</time>
                <span>{printed(message)}</span>
              </p>
            ))}
          </div>
        </>
      )}
    </Loaded>
  );
}

/** @param {{ id: string, name: string }} props */
const DeleteDialog = ({ id, name }) => (
  <Dialog title={`Delete ${name}?`} verb="Delete" danger submit={() => deleteTemplate(id).then(() => go("templates"))}>
    <p>Its builds, tags and logs are deleted, and no new sandbox can start from it. This cannot be undone.</p>
  </Dialog>
);

/** @param {{ id: string, buildID?: string }} props */
export function TemplatePage({ id, buildID }) {
  const live = useLive((signal) => Promise.all([getTemplate(id, signal), listTags(id, signal)]), 2000);
  if (hasStatus(live.error, 404)) return <Heading title="No such template" below="Your team has no template with this id." />;
  return (
    <Loaded live={live}>
      {([{ aliases: [name], builds }, tags]) => {
        const shown = builds.find((build) => build.buildID === buildID) ?? builds.at(0);
        /** @param {Build} build */
        const tagsOf = (build) => (tags ?? []).filter((tag) => tag.buildID === build.buildID).map(({ tag }) => tag);
        const create = () => openDialog(<CreateDialog template={shown && `${name}:${tagsOf(shown)[0] ?? shown.buildID}`} />);
        return (
          <>
            <Heading title={name} below={<code>{id}</code>}>
              {shown?.status === "ready" && <Button icon="plus" label="New sandbox" kind="primary" action={create} />}
              <Button icon="trash" label="Delete" kind="danger" action={() => openDialog(<DeleteDialog id={id} name={name} />)} />
            </Heading>
            <div class="builds">
              <nav class="card" aria-label="Builds">
                {builds.map((build) => (
                  <a key={build.buildID} href={link("templates", id, build.buildID)} aria-current={build === shown ? "page" : undefined}>
                    <strong>{tagsOf(build).join(", ") || build.buildID.slice(0, 8)}</strong>
                    <Badge state={build.status} />
                    <small>
                      <Ago time={build.createdAt} />
                      {build.finishedAt && ` · took ${timeTaken(Date.parse(build.finishedAt) - Date.parse(build.createdAt))}`}
                    </small>
                  </a>
                ))}
              </nav>
              <div>{shown && <BuildLog key={shown.buildID} id={id} build={shown} />}</div>
            </div>
          </>
        );
      }}
    </Loaded>
  );
}
