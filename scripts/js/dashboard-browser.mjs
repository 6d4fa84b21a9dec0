// What the dashboard's test and its screenshots share. A Go test starts the service, and then one of those programs.

/** @import { Page } from "playwright-core" */
import { chromium } from "playwright-core";

/** @type {Record<string, string>} */
export const setting = JSON.parse(process.env.DASHBOARD_TEST ?? "{}");

/** Only a failing test waits this long, so it can allow for a heavily loaded machine. */
export const patienceMs = 90_000;

/** Starts a Chromium that can reach only loopback, where the names under .test lead. */
export const launch = () =>
  chromium.launch({
    executablePath: setting.chromium,
    args: ["--no-proxy-server", "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });

/**
 * @param {Page} page
 * @param {string} name
 */
export const button = (page, name) => page.getByRole("button", { name, exact: true });

/**
 * @param {Page} page
 * @param {string} name
 */
export const link = (page, name) => page.getByRole("link", { name, exact: true });

/**
 * @param {Page} page
 * @param {string} key
 */
export async function enterKey(page, key) {
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
}

/**
 * Types a line in the terminal, and waits for it to show some text.
 * @param {Page} page
 * @param {string} line
 * @param {string} expected
 */
export async function runInTerminal(page, line, expected) {
  await page.getByText("Connected", { exact: true }).waitFor();
  await page.getByLabel("Terminal input").focus();
  await page.keyboard.type(`${line}\n`);
  await page.locator(".xterm-rows", { hasText: expected }).waitFor();
}
