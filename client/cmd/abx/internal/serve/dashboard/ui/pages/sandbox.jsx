/** @import { Sandbox } from "../api/types" */
/** @import { IconName } from "../parts/icon.jsx" */
import { useMemo, useState } from "preact/hooks";
import { Envd } from "../api/envd.js";
import { hasStatus } from "../api/http.js";
import { getLifecycle, getMetrics, getSandbox } from "../api/service.js";
import { bytes, counted, dateAndTime, nameOf, visible } from "../format.js";
import { useLive } from "../hooks.js";
import { Ago, Choice, Deadline, Heading } from "../parts/controls.jsx";
import { Icon } from "../parts/icon.jsx";
import { cpu, memory, Plot } from "../parts/plot.jsx";
import { Badge, Contained, Empty, explain, Loaded } from "../parts/status.jsx";
import { link } from "../route.js";
import { SandboxActions } from "./actions.jsx";
import { Events } from "./events.jsx";
import { Files } from "./files.jsx";
import { TerminalPanel } from "./terminal.jsx";

/** @type {[string, IconName, string][]} */
const tabs = [
  ["events", "list", "Events"],
  ["terminal", "terminal", "Terminal"],
  ["files", "folder", "Files"],
  ["details", "info", "Details"],
];

/** @type {[number, string][]} */
const periods = [
  [300, "5 min"],
  [3600, "1 h"],
  [86400, "24 h"],
];

/** @param {{ id: string }} props */
function Usage({ id }) {
  const [seconds, setSeconds] = useState(periods[0][0]);
  const { data, error } = useLive((signal) => getMetrics(id, Date.now() / 1000 - seconds, signal), seconds > 300 ? 15_000 : 2000, [seconds]);
  if (error && !data) return <p class="muted">No plots of CPU and memory. {explain(error)}</p>;
  return (
    <section class="usage" aria-label="Usage">
      <Plot measure={cpu} metrics={data ?? []} />
      <Plot measure={memory} metrics={data ?? []} />
      <Choice label="Period of the plots" options={periods} value={seconds} onChange={setSeconds} />
    </section>
  );
}

/** @param {{ sandbox: Sandbox }} props */
function Details({ sandbox }) {
  const facts = [
    ["Id", sandbox.sandboxID],
    ["Template", sandbox.alias],
    ["Started", dateAndTime(sandbox.startedAt)],
    ["Size", `${counted(sandbox.cpuCount, "CPU")}, ${bytes(sandbox.memoryMB * 2 ** 20)} of memory`],
    ["At its deadline", sandbox.lifecycle?.onTimeout === "pause" ? "It is paused" : "It is killed"],
    ["While paused", sandbox.lifecycle?.autoResume ? "Use resumes it" : "It waits to be resumed"],
    ...(sandbox.volumeMounts ?? []).map(({ name, path }) => [`Volume at ${path}`, name]),
    ...Object.entries(sandbox.metadata ?? {}).map(([key, value]) => [`metadata.${key}`, value]),
  ];
  return (
    <dl class="details">
      {facts.map(([name, value]) => (
        <div key={name}>
          <dt>{visible(name)}</dt>
          <dd>{visible(value)}</dd>
        </div>
      ))}
    </dl>
  );
}

/** @param {{ sandbox: Sandbox, tab: string, path?: string }} props */
function Panel({ sandbox, tab, path }) {
  const { sandboxID: id, envdAccessToken } = sandbox;
  const envd = useMemo(() => new Envd(sandbox), [id, envdAccessToken]);
  if (tab === "events") return <Events id={id} />;
  if (tab === "details") return <Details sandbox={sandbox} />;
  if (sandbox.state !== "running") {
    return (
      <Empty icon="pause" title={`This sandbox is ${sandbox.state}`}>
        <p>Resume it to use its {tab}.</p>
      </Empty>
    );
  }
  return tab === "files" ? <Files key={path} id={id} envd={envd} path={path} /> : <TerminalPanel envd={envd} />;
}

/** @param {{ sandbox: Sandbox, tab?: string, path?: string }} props */
function LiveSandbox({ sandbox, tab: asked, path }) {
  // Events come first because looking at them changes nothing. The terminal starts a shell.
  const [tab] = tabs.find(([name]) => name === asked) ?? tabs[0];
  const facts = (
    <>
      <code>{sandbox.sandboxID}</code>
      <span>{visible(sandbox.alias)}</span>
      <span>
        started <Ago time={sandbox.startedAt} />
      </span>
      <Deadline sandbox={sandbox} />
    </>
  );
  return (
    <>
      <Heading title={nameOf(sandbox)} beside={<Badge state={sandbox.state} />} below={facts}>
        <SandboxActions sandbox={sandbox} />
      </Heading>
      <Usage id={sandbox.sandboxID} />
      <div class="card">
        <nav class="tabs" aria-label="Views of the sandbox">
          {tabs.map(([name, icon, label]) => (
            <a key={name} href={link("sandboxes", sandbox.sandboxID, name)} aria-current={name === tab ? "page" : undefined}>
              <Icon name={icon} />
              {label}
            </a>
          ))}
        </nav>
        <Contained key={`${tab}/${path}`}>
          <Panel sandbox={sandbox} tab={tab} path={path} />
        </Contained>
      </div>
    </>
  );
}

/**
 * A sandbox that is not live. Its record outlasts it, if it was this team's.
 * @param {{ id: string }} props
 */
function EndedSandbox({ id }) {
  const live = useLive((signal) => getLifecycle(id, signal), Infinity);
  if (hasStatus(live.error, 404)) {
    return <Heading title="No such sandbox" below="Your team has no sandbox with this id, or it ended so long ago that its record is gone." />;
  }
  return (
    <Loaded live={live}>
      {([last]) => (
        <>
          <Heading title={nameOf({ sandboxID: id, metadata: last?.eventData.sandbox_metadata })} beside={<Badge state="ended" />} below={<code>{id}</code>} />
          <div class="card">
            <Events id={id} />
          </div>
        </>
      )}
    </Loaded>
  );
}

/** @param {{ id: string, tab?: string, path?: string }} props */
export function SandboxPage({ id, tab, path }) {
  /** @param {AbortSignal} signal */
  const load = (signal) => getSandbox(id, signal).catch((error) => (hasStatus(error, 404) ? null : Promise.reject(error)));
  const live = useLive(load, 2000);
  return <Loaded live={live}>{(sandbox) => (sandbox ? <LiveSandbox sandbox={sandbox} tab={tab} path={path} /> : <EndedSandbox id={id} />)}</Loaded>;
}
