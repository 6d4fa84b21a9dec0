// Takes pictures of the dashboard's pages: on a desktop and a phone, light and dark.
import { join } from "node:path";
import { button, enterKey, launch, link, patienceMs, runInTerminal, setting } from "./dashboard-browser.mjs";

/** How long the plots get to fill. */
const plotMs = 45_000;
// The desktop comes first, since a terminal that was narrow has wrapped its lines.
const screens = { desktop: { width: 1280, height: 760 }, narrow: { width: 390, height: 800 } };

const browser = await launch();
const page = await browser.newPage({ reducedMotion: "reduce", viewport: screens.desktop, deviceScaleFactor: 1.5 });
page.setDefaultTimeout(patienceMs);

/**
 * @param {string} name
 * @param {string} text What the page shows once it has loaded.
 */
async function shoot(name, text) {
  await page.getByText(text).first().waitFor();
  for (const [screen, size] of Object.entries(screens)) {
    await page.setViewportSize(size);
    for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: join(setting.directory, `${name}-${screen}-${colorScheme}.png`) });
    }
  }
  await page.setViewportSize(screens.desktop);
}

try {
  await page.goto(setting.url);
  await shoot("signin", "Sign in to abx");
  await enterKey(page, setting.empty);
  await shoot("empty", "No sandboxes are running");
  await button(page, "New sandbox").click();
  await page.getByLabel("Template or snapshot").fill("analisys");
  await button(page, "Create").click();
  await shoot("create", "was not found");
  await page.keyboard.press("Escape");
  await button(page, "Sign out").click();
  await enterKey(page, setting.key);

  await button(page, "Pause review-bot").click();
  await link(page, "sales-report").click();
  await link(page, "Terminal").click();
  const prepare = "mkdir -p data charts; printf '%s\\n' region,units north,412 south,298 west,655 > data/sales.csv; echo '# Sales' > README.md";
  await runInTerminal(page, `${prepare}; clear`, "$");
  await runInTerminal(page, "ls -l --color", "README.md");
  await runInTerminal(page, "grep --color -n -E 'north|west' data/sales.csv", "west,655");
  await runInTerminal(page, "awk -F, 'NR > 1 { sum += $2 } END { print sum, \"units\" }' data/sales.csv", "1365 units");
  await page.waitForTimeout(plotMs);
  await shoot("terminal", "Connected");
  await link(page, "Files").click();
  await shoot("files", "README.md");
  await link(page, "README.md").click();
  await shoot("preview", "# Sales");
  await link(page, "Events").click();
  await shoot("events", "created");
  await link(page, "Details").click();
  await shoot("details", "metadata.name");
  await link(page, "Sandboxes").click();
  await shoot("sandboxes", "MiB");
  await link(page, "Templates").click();
  await shoot("templates", "private");
  await link(page, "analysis").click();
  await page.getByText("failed").click();
  await shoot("build", "The build failed");
  await link(page, "Keys").click();
  await shoot("keys", "signed in");
} finally {
  await browser.close();
}
