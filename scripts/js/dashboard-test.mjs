// Uses the dashboard in Chromium as a person does. The steps follow each other in one tab.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import axe from "axe-core";
import { button, enterKey, launch, link, patienceMs, runInTerminal, setting } from "./dashboard-browser.mjs";

// Not loopback's own name, so that the page lacks what browsers give only to secure ones. Sandboxes are its subdomains.
const { port } = new URL(setting.url);
const origin = `http://abx.test:${port}`;
const markup = "<img src=x onerror=alert(1)>";

const browser = await launch();
const context = await browser.newContext({ reducedMotion: "reduce" });
context.setDefaultTimeout(patienceMs);
const page = await context.newPage();
const dialog = page.getByRole("dialog");

/** @type {string[]} */
const surprises = [];
page.on("pageerror", (error) => surprises.push(String(error)));
page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && surprises.push(message.text()));
page.on("request", (request) => {
  const url = request.url();
  const headers = request.headers();
  if (new URL(url).origin !== origin) surprises.push(`a request to ${url}`);
  if (url.includes(setting.red) || (headers["e2b-sandbox-id"] && headers["x-api-key"])) surprises.push("the key is in a URL, or was sent to a sandbox");
});

/** @param {string} route */
const open = (route) => page.goto(`${origin}/dashboard/#/${route}`);
/** @param {string | RegExp} text */
const see = (text) => page.getByText(text).first().waitFor();
/** @param {string} state */
const seeState = (state) => page.locator(".heading .badge", { hasText: state }).waitFor();
/** @param {string} key */
const statusWith = async (key) => (await fetch(`${setting.url}/teams`, { headers: { "X-API-Key": key } })).status;

/** @param {string} verb */
async function confirm(verb) {
  await dialog.getByRole("button", { name: verb }).click();
  await dialog.waitFor({ state: "detached" });
}

/** Checks what every page must be: free of injected markup, accessible, and no wider than a phone. */
async function audit() {
  assert.equal(await page.locator("img[src=x]").count(), 0);
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
  /** @type {axe.AxeResults} */
  const { violations } = await page.evaluate("axe.run({ exclude: ['.xterm'] }, { runOnly: ['wcag2a', 'wcag2aa'], resultTypes: ['violations'], preload: false })");
  assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)), []);
  await page.setViewportSize({ width: 360, height: 720 });
  await page.waitForFunction("[document.documentElement, ...document.querySelectorAll('.card')].every((box) => box.scrollWidth <= box.clientWidth)");
  await page.setViewportSize({ width: 1280, height: 720 });
}

let id = "";

/** @type {Record<string, () => Promise<void>>} */
const steps = {
  async "signs in, after being told of a wrong key"() {
    await page.goto(origin);
    await enterKey(page, "e2b_wrong");
    await see("does not know this key");
    await enterKey(page, "“e2b_quoted”");
    await see("That is not a key");
    await audit();
    await enterKey(page, ` export E2B_API_KEY="${setting.red}" `);
    await see("Team red");
    await see("No sandboxes are running");
    assert.deepEqual(await context.storageState(), { cookies: [], origins: [] });
  },

  async "creates a sandbox by keyboard, and keeps the form after a refusal"() {
    await page.keyboard.press("n");
    await dialog.waitFor();
    await page.keyboard.type(markup);
    await page.keyboard.press("Tab");
    await page.keyboard.type("missing\n");
    await see('Template "missing" was not found');
    await audit();
    await page.getByLabel("resume it on use").press("Space");
    await page.getByLabel("Template or snapshot").fill("");
    await page.keyboard.press("Enter");
    await page.getByRole("heading", { name: markup }).waitFor();
    await see("pauses in");
    id = page.url().split("/").at(-2) ?? "";
  },

  async "types in the terminal, which outlasts a reload"() {
    await runInTerminal(page, "kept=$((6*7)); echo é-$kept", "é-42");
    await page.reload();
    await page.locator(".xterm-rows", { hasText: "é-42" }).waitFor();
    await runInTerminal(page, "echo still-$kept", "still-42");
    await runInTerminal(page, `printf '%s\\n' '${markup}' | tee '${markup}.html'; seq 400000 > 'a b+é.txt'; echo made-$kept`, "made-42");
    await page.getByRole("slider", { name: "Memory over time" }).waitFor();
    assert.match((await page.getByRole("slider", { name: "Memory over time" }).getAttribute("aria-valuetext")) ?? "", /^[1-9][\d.]* [KM]iB at/);
    await audit();
    await page.keyboard.press("Control+.");
    assert.equal(await page.locator(":focus").textContent(), "Terminal");
  },

  async "interrupts a flood of output"() {
    await runInTerminal(page, "yes flood$kept", "flood42");
    await page.keyboard.press("Control+c");
    await runInTerminal(page, "echo calm-$kept", "calm-42");
    await runInTerminal(page, "seq 200000; echo last-$kept", "last-42");
  },

  async "says when the service does not answer, and carries on when it does"() {
    await context.setOffline(true);
    await page.getByLabel("Terminal input").press("Enter");
    await see("Reconnecting");
    await see(/does not answer.*out of date/);
    await context.setOffline(false);
    await runInTerminal(page, "echo back-$kept", "back-42");
    await page.keyboard.type("exit 3\n");
    await see("ended with status 3");
    await button(page, "New shell").click();
    await runInTerminal(page, "echo new-${kept:-shell}", "new-shell");
  },

  async "downloads, uploads and previews files"() {
    await link(page, "Files").click();
    const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download a b+é.txt").click()]);
    assert.equal(download.suggestedFilename(), "a b+é.txt");
    assert.ok(readFileSync(await download.path(), "utf8") === Array.from({ length: 400_000 }, (_, i) => `${i + 1}\n`).join(""));
    await audit();

    /** @param {string} content */
    const upload = (content) => page.locator("input[type=file]").setInputFiles({ name: "photo\u202egpj.txt", mimeType: "text/plain", buffer: Buffer.from(content) });
    const uploaded = link(page, "photo‹U+202E›gpj.txt");
    await upload("first");
    await uploaded.waitFor();
    await upload("the second content");
    await confirm("Replace");
    await uploaded.click();
    await see("the second content");
    await page.goBack();
    await link(page, `${markup}.html`).click();
    assert.equal(await page.locator("pre.text").textContent(), `${markup}\n`);
    await open(`sandboxes/${id}/files/%2Fmissing`);
    await page.getByRole("alert").filter({ hasText: "/missing" }).waitFor();
  },

  async "keeps a sandbox's page apart from the dashboard"() {
    await link(page, "Terminal").click();
    await runInTerminal(page, "mkdir dashboard; echo theirs > dashboard/index.html; python3 -m http.server 8000", "Serving HTTP");
    // In this very tab, whose storage has the key.
    const expected = surprises.length;
    await page.goto(`http://8000-${id}.abx.test:${port}/dashboard/`);
    await see("theirs");
    const reach = await page.evaluate(async (origin) => {
      const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), { src: `${origin}/dashboard/` }));
      await new Promise((resolve) => (frame.onload = resolve));
      const read = await fetch(`${origin}/teams`).then(() => "read", () => "refused");
      return { stored: sessionStorage.length, read };
    }, origin);
    assert.deepEqual(reach, { stored: 0, read: "refused" });
    assert.equal(await page.frames()[1].locator("#app").count(), 0);
    // A browser cuts the tie between the windows only for a secure origin, as loopback's is.
    for (const [url, tied] of [[origin, true], [setting.url, false]]) {
      const [popup] = await Promise.all([context.waitForEvent("page"), page.evaluate(`void (window.popup = open("${url}/dashboard/"))`)]);
      await popup.getByRole("heading").first().waitFor();
      assert.equal(await popup.evaluate("window.opener !== null"), tied);
      if (tied) await assert.rejects(page.evaluate("window.popup.sessionStorage.length"), /SecurityError/);
      await popup.close();
    }
    surprises.length = expected; // those were the sandbox's page's

    await open(`sandboxes/${id}/files`);
    const [download] = await Promise.all([page.waitForEvent("download"), button(page, `Download ${markup}.html`).click()]);
    const { headers } = await fetch(download.url().replace(origin, setting.url));
    assert.match(headers.get("Content-Security-Policy") ?? "", /^sandbox /);
    await assert.rejects(page.evaluate("document.createElement('p').innerHTML = '<b>'"), /TrustedHTML/);
    await page.reload();
    surprises.splice(expected).forEach((surprise) => assert.match(surprise, /Trusted/));
  },

  async "pauses without waking the sandbox again, resumes, and shows both in the record"() {
    await link(page, "a b+é.txt").waitFor();
    await button(page, "Pause").click();
    await see("This sandbox is paused");
    await link(page, "Terminal").click();
    await see("Resume it to use its terminal");
    await see("does not expire");
    await button(page, "Resume").click();
    await page.getByLabel("Minutes until it pauses again").fill("50");
    await confirm("Resume");
    await seeState("running");
    await see(/pauses in (4\d|50) min/);
    await page.locator(".xterm-rows", { hasText: "Serving HTTP" }).waitFor();
    await link(page, "Events").click();
    await see("the sandbox was resumed");
    assert.equal(await page.getByText("the sandbox was paused").count(), 1);
    await audit();
    await page.keyboard.press("/");
    await page.keyboard.type("gpj");
    await page.getByText("the sandbox was resumed").waitFor({ state: "detached" });
    await see("photo‹U+202E›gpj.txt");
  },

  async "forks and kills"() {
    await button(page, "Fork").click();
    await confirm("Fork");
    await page.waitForURL((url) => !url.hash.includes(id));
    await link(page, "Files").click();
    await link(page, "a b+é.txt").waitFor();
    await button(page, "Kill").click();
    await confirm("Kill");
    await seeState("ended");
    await link(page, "Sandboxes").click();
    await see("Running 1");
    await see("Recently ended");
    await page.locator(".sparkline", { hasText: "iB" }).waitFor();
    await page.emulateMedia({ colorScheme: "dark" });
    await audit();
  },

  async "shows templates with their logs"() {
    await link(page, "Templates").click();
    await link(page, "reds-site").click();
    await page.getByRole("log").getByText("<img src=x>done").waitFor();
    await open(`templates/${setting.failed}`);
    await see(/The build failed.*7/);
    await audit();
    await button(page, "Delete").click();
    await confirm("Delete");
    await link(page, "reds-site").waitFor();
    assert.equal(await link(page, "reds-failure").count(), 0);
  },

  async "shows another team nothing, on any page"() {
    await button(page, "Sign out").click();
    await enterKey(page, setting.blue);
    await see("Team blue");
    const pages = [
      ["sandboxes", "No sandboxes are running"],
      ...["events", "terminal", "files", "details"].map((tab) => [`sandboxes/${id}/${tab}`, "No such sandbox"]),
      ["templates", "has built no templates"],
      [`templates/${setting.built}`, "No such template"],
      ["keys", "signed in"],
    ];
    for (const [route, text] of pages) {
      await open(route);
      await see(text);
      const shown = await page.locator("body").innerText();
      for (const secret of [id, markup, "reds-"]) assert.ok(!shown.includes(secret), `${route} shows ${secret}`);
      assert.equal(await page.getByRole("button", { name: /^(Kill|Pause|Fork|Delete)/ }).count(), 0);
    }
    assert.equal(await page.getByRole("button", { name: /^Revoke/ }).count(), 1);
  },

  async "makes and revokes a key, which signs its holder out"() {
    await button(page, "New key").click();
    await page.getByLabel("Name", { exact: true }).fill(markup);
    await page.keyboard.press("Enter");
    const key = await page.getByLabel("The new key").inputValue();
    await confirm("Done");
    const holder = await context.newPage();
    await holder.goto(origin);
    await enterKey(holder, key);
    await holder.getByText("Team blue").waitFor();

    await button(page, `Revoke ${markup}`).click();
    await audit();
    assert.equal(await statusWith(key), 200);
    await confirm("Revoke");
    assert.equal(await statusWith(key), 401);
    await holder.getByText("Your key no longer works").waitFor();
    assert.equal(await holder.evaluate("sessionStorage.length"), 0);
  },
};

try {
  for (const [name, step] of Object.entries(steps)) {
    console.log(name);
    await step();
    assert.deepEqual(surprises, []);
  }
} catch (error) {
  console.log(`The page shows:\n${await page.locator("body").innerText()}\n`, surprises);
  throw error;
} finally {
  await browser.close();
}
