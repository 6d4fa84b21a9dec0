/** @import { Team } from "./api/types" */
/** @import { IconName } from "./parts/icon.jsx" */
import { render } from "preact";
import { listTeams } from "./api/service.js";
import { currentKey, session, signOut } from "./api/session.js";
import { useLive } from "./hooks.js";
import { KeysPage } from "./pages/keys.jsx";
import { SandboxPage } from "./pages/sandbox.jsx";
import { SandboxesPage } from "./pages/sandboxes.jsx";
import { SignInPage } from "./pages/signin.jsx";
import { TemplatePage } from "./pages/template.jsx";
import { TemplatesPage } from "./pages/templates.jsx";
import { Heading } from "./parts/controls.jsx";
import { Dialogs } from "./parts/dialog.jsx";
import { Icon } from "./parts/icon.jsx";
import { Toasts } from "./parts/toasts.jsx";
import { link, useRoute } from "./route.js";

/** @type {[string, IconName, string][]} */
const sections = [
  ["sandboxes", "box", "Sandboxes"],
  ["templates", "layers", "Templates"],
  ["keys", "key", "Keys"],
];

/** @param {{ route: (string | undefined)[], team?: Team }} props */
function Page({ route: [section = "sandboxes", id, detail, path], team }) {
  switch (section) {
    case "sandboxes":
      return id ? <SandboxPage key={id} id={id} tab={detail} path={path} /> : <SandboxesPage team={team} />;
    case "templates":
      return id ? <TemplatePage key={id} id={id} buildID={detail} /> : <TemplatesPage />;
    case "keys":
      return <KeysPage />;
    default:
      return <Heading title="No such page" below={<a href={link()}>Go to the sandboxes</a>} />;
  }
}

function Dashboard() {
  const route = useRoute();
  const team = useLive(listTeams, 30_000).data?.[0];
  return (
    <>
      <header class="top">
        <a class="brand" href={link()}>
          <img src="icon.svg" alt="" />
          abx
        </a>
        <nav aria-label="Sections">
          {sections.map(([section, icon, label]) => (
            <a key={section} href={link(section)} aria-current={section === (route[0] ?? "sandboxes") ? "page" : undefined}>
              <Icon name={icon} />
              {label}
            </a>
          ))}
        </nav>
        <span class="team">{team && `Team ${team.name}`}</span>
        <button class="bare" onClick={() => signOut()}>
          <Icon name="leave" />
          Sign out
        </button>
      </header>
      <main>
        <Page route={route} team={team} />
      </main>
      <Dialogs />
      <Toasts />
    </>
  );
}

/** @param {string} signOutReason */
function start(signOutReason) {
  const root = /** @type {HTMLElement} */ (document.getElementById("app"));
  render(currentKey() ? <Dashboard /> : <SignInPage reason={signOutReason} />, root);
}

session.addEventListener("change", (event) => start(/** @type {CustomEvent<string>} */ (event).detail));
start("");
