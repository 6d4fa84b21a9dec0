// What can be done to a sandbox, from the list and from its own page.

/** @import { Sandbox } from "../api/types" */
import * as service from "../api/service.js";
import { counted, nameOf } from "../format.js";
import { refresh, useLive } from "../hooks.js";
import { Button } from "../parts/controls.jsx";
import { Dialog, openDialog } from "../parts/dialog.jsx";
import { announce, announceFailure } from "../parts/toasts.jsx";
import { go } from "../route.js";

const builtInTemplates = ["base", "code-interpreter-v1"];
const maxForks = 20;

/** @param {{ label: string }} props */
const LifetimeField = ({ label }) => (
  <label>
    {label}
    <input name="minutes" type="number" min={1} required defaultValue="30" />
  </label>
);

/** @param {(name: string) => string} field */
const secondsIn = (field) => Number(field("minutes")) * 60;

/** @param {{ template?: string }} props */
export function CreateDialog({ template = "base" }) {
  // These only suggest names, so the dialog works without them.
  const templates = useLive(service.listTemplates, Infinity).data ?? [];
  const snapshots = useLive(service.listSnapshots, Infinity).data ?? [];
  const suggestions = new Set([
    ...builtInTemplates,
    ...templates.filter(({ buildStatus }) => buildStatus === "ready").map(({ aliases }) => aliases[0]),
    ...snapshots.map(({ names, snapshotID }) => names[0] ?? snapshotID),
  ]);

  /** @param {(name: string) => string} field */
  const create = async (field) => {
    const { sandboxID } = await service.createSandbox({
      templateID: field("template") || template,
      timeout: secondsIn(field),
      metadata: field("name") ? { name: field("name") } : {},
      allow_internet_access: field("internet") === "on",
      autoPause: field("pause") === "on",
      autoResume: { enabled: field("pause") === "on" },
    });
    go("sandboxes", sandboxID, "terminal");
  };
  // The default is a placeholder, since a browser offers only the suggestions that match a field's value.
  return (
    <Dialog title="New sandbox" verb="Create" submit={create}>
      <label>
        Name (optional)
        <input name="name" maxLength={100} autocomplete="off" />
      </label>
      <label>
        Template or snapshot
        <input name="template" list="templates" placeholder={template} autocomplete="off" autocapitalize="off" spellcheck={false} />
      </label>
      <datalist id="templates">
        {[...suggestions].map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
      <LifetimeField label="Lifetime in minutes" />
      <label class="check">
        <input name="pause" type="checkbox" />
        Then pause it, and resume it on use
      </label>
      <label class="check">
        <input name="internet" type="checkbox" defaultChecked />
        Allow internet access
      </label>
    </Dialog>
  );
}

/** @param {{ sandbox: Sandbox }} props */
function ForkDialog({ sandbox }) {
  /** @param {(name: string) => string} field */
  const fork = async (field) => {
    const outcomes = await service.forkSandbox(sandbox.sandboxID, Number(field("count")), secondsIn(field));
    const copies = outcomes.flatMap((outcome) => outcome.sandbox ?? []);
    const failure = outcomes.find((outcome) => outcome.error)?.error;
    const made = `Made ${counted(copies.length, "copy", "copies")} of ${nameOf(sandbox)}`;
    if (failure) announceFailure(`${made}, and the rest failed: ${failure.message}`);
    else announce(made);
    if (copies.length === 1) go("sandboxes", copies[0].sandboxID);
    else go("sandboxes");
  };
  return (
    <Dialog title={`Fork ${nameOf(sandbox)}`} verb="Fork" submit={fork}>
      <p class="muted">Each copy starts with this sandbox's files. Only a microVM's copies also keep its processes.</p>
      <label>
        Copies
        <input name="count" type="number" min={1} max={maxForks} required defaultValue="1" />
      </label>
      <LifetimeField label="Lifetime in minutes" />
    </Dialog>
  );
}

/** @param {{ sandbox: Sandbox }} props */
const LifetimeDialog = ({ sandbox }) => (
  <Dialog title={`Set the lifetime of ${nameOf(sandbox)}`} verb="Set" submit={(field) => service.setLifetime(sandbox.sandboxID, secondsIn(field))}>
    <LifetimeField label="Minutes from now" />
  </Dialog>
);

/** @param {{ sandbox: Sandbox }} props */
const ResumeDialog = ({ sandbox }) => (
  <Dialog title={`Resume ${nameOf(sandbox)}`} verb="Resume" submit={(field) => service.resumeSandbox(sandbox.sandboxID, secondsIn(field))}>
    <LifetimeField label={`Minutes until it ${sandbox.lifecycle?.onTimeout === "pause" ? "pauses again" : "ends, at least"}`} />
  </Dialog>
);

/** @param {{ sandbox: Sandbox }} props */
function KillDialog({ sandbox }) {
  const kill = async () => {
    await service.killSandbox(sandbox.sandboxID);
    announce(`Killed ${nameOf(sandbox)}`);
  };
  return (
    <Dialog title={`Kill ${nameOf(sandbox)}?`} verb="Kill" danger submit={kill}>
      <p>
        The processes of <code>{sandbox.sandboxID}</code> end and its files are deleted. This cannot be undone.
      </p>
    </Dialog>
  );
}

/** @param {{ sandbox: Sandbox, compact?: boolean }} props */
export function SandboxActions({ sandbox, compact }) {
  const of = compact ? nameOf(sandbox) : undefined;
  const paused = sandbox.state === "paused";
  const toggle = () => (paused ? openDialog(<ResumeDialog sandbox={sandbox} />) : service.pauseSandbox(sandbox.sandboxID).finally(refresh));
  return (
    <>
      <Button icon={paused ? "play" : "pause"} label={paused ? "Resume" : "Pause"} of={of} action={toggle} />
      <Button icon="fork" label="Fork" of={of} action={() => openDialog(<ForkDialog sandbox={sandbox} />)} />
      {!compact && !paused && <Button icon="clock" label="Lifetime" action={() => openDialog(<LifetimeDialog sandbox={sandbox} />)} />}
      <Button icon="trash" label="Kill" kind="danger" of={of} action={() => openDialog(<KillDialog sandbox={sandbox} />)} />
    </>
  );
}
