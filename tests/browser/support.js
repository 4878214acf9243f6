// Opens the built program's reports in headless Chromium.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const splitvote = process.env.SPLITVOTE ?? "target/debug/splitvote";
export const directory = mkdtempSync(join(tmpdir(), "splitvote-"));
let browser;

before(async () => {
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
});

after(async () => {
  await browser.close();
  rmSync(directory, { recursive: true });
});

/** Opens the HTML report of `commandLine`, calls `checkPage`, and asserts that no request, error or dialog occurred. */
export async function checkReport(commandLine, checkPage, { program = splitvote, ...pageOptions } = {}) {
  const file = join(directory, "page.html");
  rmSync(file, { force: true });
  const run = spawnSync(program, [...commandLine.split(" "), "--report", file], { encoding: "utf8" });
  assert.ok([0, 1].includes(run.status), `${run.error ?? run.stderr}`);
  assert.ok(statSync(file).size < 20e6);
  const [page, problems, address] = [await browser.newPage(pageOptions), [], pathToFileURL(file).href];
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("dialog", (dialog) => problems.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.url() !== address && problems.push(request.url()));
  await page.goto(address);
  await checkPage(page);
  await page.close();
  assert.deepEqual(problems, []);
}

/** Writes acknowledged operations, one after another, as a history. */
export function writeHistory(operations) {
  const entries = operations.flatMap(([f, value], index) =>
    ["invoke", "ok"].map((type, end) => JSON.stringify({ type, process: index % 5, f, value, time: 1e6 * (2 * index + end) })),
  );
  writeFileSync(join(directory, "history.jsonl"), entries.join("\n"));
  return join(directory, "history.jsonl");
}
