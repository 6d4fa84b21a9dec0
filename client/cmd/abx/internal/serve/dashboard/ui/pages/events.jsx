/** @import { LifecycleEvent, LogEntry } from "../api/types" */
import { useState } from "preact/hooks";
import { getLifecycle, getLogs } from "../api/service.js";
import { clock, dateAndTime, printed, timeTaken } from "../format.js";
import { useLive } from "../hooks.js";
import { Choice, Search } from "../parts/controls.jsx";
import { Empty, Loaded } from "../parts/status.jsx";

const firstEntries = 100;
const maxEntries = 1000;

/**
 * Describes what the service did to a sandbox, where the sandbox's own record has no word of it.
 * @param {LifecycleEvent} event
 * @returns {LogEntry[]}
 */
function entriesOf({ type, timestamp, eventData }) {
  const kind = type.replace("sandbox.lifecycle.", "");
  const message = {
    paused: "the sandbox was paused",
    resumed: "the sandbox was resumed",
    checkpointed: "a snapshot was taken",
    updated: eventData.set_timeout && `the deadline was set to ${dateAndTime(eventData.set_timeout)}`,
  }[kind];
  return message ? [{ timestamp, level: "info", message, fields: { kind } }] : [];
}

/** @param {{ entry: LogEntry }} props */
function Entry({ entry: { timestamp, level, message, fields = {} } }) {
  const failed = level !== "info" || (fields.exit_code ?? "0") !== "0";
  const took = Number(fields.duration_ms);
  return (
    <li>
      <time dateTime={timestamp} title={dateAndTime(timestamp)}>
        {clock(timestamp)}
      </time>
      <span class="kind" data-kind={failed ? "failed" : fields.kind}>
        {fields.kind}
      </span>
      <span class="message">{printed(message)}</span>
      {took >= 0 && <span class="muted">{timeTaken(took)}</span>}
    </li>
  );
}

/** @param {{ id: string }} props */
export function Events({ id }) {
  const [search, setSearch] = useState("");
  const [level, setLevel] = useState("info");
  const [limit, setLimit] = useState(firstEntries);

  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    const [{ logs }, lifecycle] = await Promise.all([getLogs(id, { limit: String(limit), level, search }, signal), getLifecycle(id, signal)]);
    // For a provider that keeps no record, the logs are the lifecycle events already.
    const missing = lifecycle.filter(({ type }) => !logs.some(({ message }) => message === type)).flatMap(entriesOf);
    const entries = [...logs, ...missing.filter((entry) => entry.level === level && entry.message.includes(search))];
    return entries.sort((a, b) => Date.parse(b.timestamp) - Date.parse(a.timestamp)).slice(0, limit);
  };
  const live = useLive(load, 2000, [search, level, limit]);
  return (
    <>
      <div class="toolbar">
        <Search label="Search the events" value={search} onChange={setSearch} />
        <Choice
          label="Level"
          options={[
            ["info", "All"],
            ["warn", "Warnings"],
          ]}
          value={level}
          onChange={setLevel}
        />
      </div>
      <Loaded live={live}>
        {(entries) => (
          <>
            {entries.length === 0 && <Empty icon="list" title={search || level !== "info" ? "No event matches" : "Nothing has happened yet"} />}
            <ol class="events" aria-label="Events, newest first">
              {entries.map((entry, index) => (
                <Entry key={entries.length - index} entry={entry} />
              ))}
            </ol>
            {entries.length === limit && (
              <div class="footer">
                <span>These are the newest {limit.toLocaleString()}. A search looks through all.</span>
                {limit < maxEntries && <button onClick={() => setLimit(maxEntries)}>Show more</button>}
              </div>
            )}
          </>
        )}
      </Loaded>
    </>
  );
}
