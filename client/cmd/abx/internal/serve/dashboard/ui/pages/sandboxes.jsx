/** @import { Metric, Sandbox, Team } from "../api/types" */
import { useRef, useState } from "preact/hooks";
import { urlOf } from "../api/http.js";
import { getLatestMetrics, getMetrics, listRecentlyEnded, listSandboxes } from "../api/service.js";
import { nameOf, visible } from "../format.js";
import { useLive, useShortcut } from "../hooks.js";
import { Ago, Button, Choice, Deadline, Heading, Search } from "../parts/controls.jsx";
import { openDialog } from "../parts/dialog.jsx";
import { cpu, memory, Sparkline } from "../parts/plot.jsx";
import { Badge, Empty, Loaded } from "../parts/status.jsx";
import { link } from "../route.js";
import { CreateDialog, SandboxActions } from "./actions.jsx";

const pageSize = 25;
const sparklineSeconds = 300;
const sparklinePoints = 60;

/**
 * Keeps the recent metrics of the sandboxes in view. One call gives the latest of all, and the past of each is fetched once.
 * @param {string[]} ids
 */
function useRecentMetrics(ids) {
  const known = useRef(/** @type {Map<string, Metric[]>} */ (new Map()));
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    if (ids.length === 0) return;
    const { sandboxes: latest } = await getLatestMetrics(ids, signal);
    const recent = new Map();
    for (const [id, metric] of Object.entries(latest)) {
      const past = known.current.get(id) ?? (await getMetrics(id, metric.timestampUnix - sparklineSeconds, signal));
      recent.set(id, [...past.filter(({ timestampUnix }) => timestampUnix < metric.timestampUnix), metric].slice(-sparklinePoints));
      known.current.set(id, recent.get(id));
    }
    known.current = recent;
  };
  // A provider that cannot measure leaves the columns empty, and a sandbox's own page says why.
  useLive(load, 5000, [ids.join()]);
  return known.current;
}

/** @param {{ sandboxes: Sandbox[] }} props */
function SandboxTable({ sandboxes }) {
  const metrics = useRecentMetrics(sandboxes.map(({ sandboxID }) => sandboxID));
  return (
    <table class="sandboxes">
      <thead>
        <tr>
          <th>Sandbox</th>
          <th>State</th>
          <th class="optional">CPU</th>
          <th class="optional">Memory</th>
          <th class="wide-only">Started</th>
          <th class="wide-only">Deadline</th>
          <th>
            <span class="unseen">Actions</span>
          </th>
        </tr>
      </thead>
      <tbody>
        {sandboxes.map((sandbox) => (
          <tr key={sandbox.sandboxID}>
            <td class="main">
              <a href={link("sandboxes", sandbox.sandboxID)}>{nameOf(sandbox)}</a>
              <small>
                {visible(sandbox.alias)}
                {nameOf(sandbox) !== sandbox.sandboxID && ` · ${sandbox.sandboxID}`}
              </small>
            </td>
            <td>
              <Badge state={sandbox.state} />
            </td>
            {[cpu, memory].map((measure) => (
              <td key={measure.name} class="optional">
                <Sparkline measure={measure} metrics={(sandbox.state === "running" && metrics.get(sandbox.sandboxID)) || []} />
              </td>
            ))}
            <td class="wide-only muted">
              <Ago time={sandbox.startedAt} />
            </td>
            <td class="wide-only muted">
              <Deadline sandbox={sandbox} />
            </td>
            <td class="row-actions">
              <SandboxActions sandbox={sandbox} compact />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/**
 * @param {Sandbox} sandbox
 * @param {string} words
 */
function matches({ sandboxID, alias, metadata = {} }, words) {
  const text = [sandboxID, alias, ...Object.entries(metadata).map((pair) => pair.join("="))].join(" ").toLowerCase();
  return words.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

/** @param {{ sandboxes: Sandbox[] }} props */
function SandboxList({ sandboxes }) {
  const [view, setView] = useState({ words: "", state: "", page: 0 });
  /** @param {string} state */
  const inState = (state) => sandboxes.filter((sandbox) => !state || sandbox.state === state);
  const found = inState(view.state).filter((sandbox) => matches(sandbox, view.words));
  const lastPage = Math.max(0, Math.ceil(found.length / pageSize) - 1);
  const page = Math.min(view.page, lastPage);
  const shown = found.slice(page * pageSize, (page + 1) * pageSize);
  return (
    <div class="card">
      <div class="toolbar">
        <Search label="Filter by name, id or metadata" value={view.words} onChange={(words) => setView({ ...view, words, page: 0 })} />
        <Choice
          label="State"
          options={[
            ["", `All ${sandboxes.length}`],
            ["running", `Running ${inState("running").length}`],
            ["paused", `Paused ${inState("paused").length}`],
          ]}
          value={view.state}
          onChange={(state) => setView({ ...view, state, page: 0 })}
        />
      </div>
      {shown.length > 0 ? <SandboxTable sandboxes={shown} /> : <Empty icon="search" title="No sandbox matches" />}
      {lastPage > 0 && (
        <div class="footer">
          <span>
            {page * pageSize + 1} to {page * pageSize + shown.length} of {found.length}
          </span>
          <button disabled={page === 0} onClick={() => setView({ ...view, page: page - 1 })}>
            Newer
          </button>
          <button disabled={page === lastPage} onClick={() => setView({ ...view, page: page + 1 })}>
            Older
          </button>
        </div>
      )}
    </div>
  );
}

function NoSandboxes() {
  const url = urlOf("/").href.replace(/\/$/, "");
  return (
    <div class="card">
      <Empty icon="box" title="No sandboxes are running">
        <p>Create one here, or point E2B's SDK at this service. They appear as they start.</p>
        <pre class="snippet">{`export E2B_API_URL=${url}\nexport E2B_SANDBOX_URL=${url}\nexport E2B_API_KEY=…`}</pre>
      </Empty>
    </div>
  );
}

function RecentlyEnded() {
  const { data: events } = useLive(listRecentlyEnded, 5000);
  if (!events?.length) return null;
  return (
    <section>
      <h2>Recently ended</h2>
      <div class="card">
        <table>
          <tbody>
            {events.map(({ id, sandboxId, timestamp, eventData }) => (
              <tr key={id}>
                <td class="main">
                  <a href={link("sandboxes", sandboxId)}>{nameOf({ sandboxID: sandboxId, metadata: eventData.sandbox_metadata })}</a>
                </td>
                <td class="muted">
                  {{ request: "killed", timeout: "timed out" }[eventData.kill_reason ?? ""] ?? "ended"} <Ago time={timestamp} />
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </section>
  );
}

/** @param {{ team?: Team }} props */
export function SandboxesPage({ team }) {
  const live = useLive(listSandboxes, 2000);
  const create = () => openDialog(<CreateDialog />);
  useShortcut("n", create);
  return (
    <>
      <Heading title="Sandboxes" below={team && live.data ? `${live.data.length} of the ${team.maxSandboxes} that your team may have` : "\u00a0"}>
        <Button icon="plus" label="New sandbox" kind="primary" action={create} />
      </Heading>
      <Loaded live={live}>{(sandboxes) => (sandboxes.length > 0 ? <SandboxList sandboxes={sandboxes} /> : <NoSandboxes />)}</Loaded>
      <RecentlyEnded />
    </>
  );
}
