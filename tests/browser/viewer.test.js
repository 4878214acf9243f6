// Tests the viewer of a history.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { checkReport, directory, writeHistory } from "./support.js";

/** Waits until the viewer has drawn its state, and returns the text of each element that `selector` matches. */
async function getTexts(page, selector) {
  await page.locator("[name=status]:not(:empty)").waitFor();
  await page.evaluate(() => new Promise(requestAnimationFrame));
  return page.locator(selector).allInnerTexts();
}

const getStatus = async (page) => (await getTexts(page, "[name=status]"))[0];
const getDetails = async (page) => (await getTexts(page, ".operation"))[0];
const getLinesInView = async (page) => (await getStatus(page)).match(/lines (\d+) to (\d+)/).slice(1).map(Number);

/** Writes 100,000 writes to four keys, and then a stale read of key 1 and of key 2. */
function writeLongHistory() {
  const writes = Array.from({ length: 100_000 }, (_, index) => ["write", [index % 4, index]]);
  return writeHistory([...writes, ["read", [1, 99_993]], ["read", [2, 2]]]);
}

test("any operation of a long history is found by line, key, value or process", () =>
  checkReport(`analyze --independent ${writeLongHistory()}`, async (page) => {
    assert.match(await getDetails(page), /lines 200001-200002/);
    assert.match(await getStatus(page), /^25,001 of 100,002 operations match/);
    await page.getByLabel("Key").fill("3");
    assert.match(await getStatus(page), /^25,000 of/);
    await page.getByLabel("Process", { exact: true }).fill("2");
    assert.match(await getStatus(page), /^5,000 of/);
    await page.getByLabel("Value").fill("4007");
    assert.deepEqual(await getTexts(page, ".rows span:nth-child(3)"), ["write 4007"]);
    await page.getByLabel("Line", { exact: true }).fill("24692");
    assert.match(await getDetails(page), /lines 24691-24692[^]*invoked with\s+12345/);
    assert.ok((await page.locator("body *").count()) < 1000);
  }));

test("the timeline pans and zooms on both axes, and moves between violations", () =>
  checkReport(`analyze --independent ${writeLongHistory()}`, async (page) => {
    await getStatus(page);
    await page.getByText("Next →").click();
    assert.match((await getTexts(page, ".index [aria-current=true]"))[0], /^Key 2/);
    await page.keyboard.press("p");
    assert.match((await getTexts(page, ".index [aria-current=true]"))[0], /^Key 1/);
    await page.getByText("Show all").click();
    assert.equal((await getLinesInView(page))[0], 1);
    await page.locator(".timeline").press("+");
    const [start, end] = await getLinesInView(page);
    assert.ok(Math.abs(start - 50_000) < 5000 && Math.abs(end - 150_000) < 5000, `${start} to ${end}`);
    await page.keyboard.press("ArrowRight");
    const [pannedStart] = await getLinesInView(page);
    assert.ok(pannedStart > start + 10_000);
    await page.locator(".timeline").dragTo(page.locator(".timeline"), { sourcePosition: { x: 300, y: 30 }, targetPosition: { x: 700, y: 30 } });
    assert.ok((await getLinesInView(page))[0] < pannedStart - 10_000);
    await page.getByLabel("Axis").selectOption("time");
    assert.match(await getStatus(page), /In view: [\d.]+ to [\d.]+ s/);
  }));

test("a row of evidence leads to its operation, and the prefix says why none comes next", () =>
  checkReport(`analyze ${writeHistory([["write", 1], ["write", 2], ["read", 1]])}`, async (page) => {
    assert.match(await getDetails(page), /It cannot come next, as the prefix leaves the value 2/);
    await page.locator(".cited .evidence tr", { hasText: "lines 3-4" }).click();
    assert.match(await getDetails(page), /lines 3-4[^]*number 2 in the order/);
    await page.locator(".prefix summary").click();
    await page.locator(".prefix tr").press("Enter");
    assert.match(await getDetails(page), /lines 5-6/);
  }));

test("a valid history shows its order, and the keyboard shows an operation's whole text", () => {
  const value = `${"long ".repeat(2000)}end`;
  return checkReport(`analyze ${writeHistory([["write", 1], ["write", value], ["read", value]])}`, async (page) => {
    assert.deepEqual(await getTexts(page, ".rows span:last-child"), ["№ 1", "№ 2", "№ 3"]);
    await page.locator(".operations").press("ArrowDown");
    assert.ok((await getDetails(page)).includes(value));
  });
});

test("every lost add is marked, on the timeline and on the chart", () => {
  const adds = Array.from({ length: 30 }, (_, element) => ["add", element]);
  return checkReport(`analyze ${writeHistory([...adds, ["read", adds.slice(7).map((add) => add[1])]])}`, async (page) => {
    assert.equal((await page.locator(".gone").getAttribute("d")).match(/M/g).length, 7);
    await getStatus(page);
    await page.locator(".operations").press("Home");
    assert.deepEqual(await getTexts(page, ".rows .marked span:nth-child(3)"), adds.slice(0, 7).map(([, element]) => `✕ add ${element}`));
  });
});

test("a register's lost write is on the chart, and a fault ends where it was healed", () => {
  const reads = (count) => Array.from({ length: count }, () => ["read", 1]);
  const operations = [["write", 1], ...reads(9), ["start-partition"], ["write", 2], ["stop-partition"], ...reads(12)];
  const entries = operations.flatMap(([f, value], index) =>
    ["invoke", "ok"].map((type, end) => ({ type: value ? type : "info", process: value ? 0 : "nemesis", f, value, time: 1e6 * (2 * index + end) })),
  );
  writeFileSync(join(directory, "faults.jsonl"), entries.map((entry) => JSON.stringify(entry)).join("\n"));
  return checkReport(`analyze ${join(directory, "faults.jsonl")}`, async (page) => {
    assert.equal((await page.locator(".gone").getAttribute("d")).match(/M/g).length, 1);
    await getStatus(page);
    await page.getByLabel("Line", { exact: true }).fill("23");
    assert.match(await getDetails(page), /ok, and lost[^]*during\s+start-partition/);
    await page.getByLabel("Line", { exact: true }).fill("27");
    assert.doesNotMatch(await getDetails(page), /during/);
  });
});

test("the levels come first, and a cycle's transactions are whole, named and found by key", () => {
  const padding = Array.from({ length: 20 }, (_, key) => ["r", 100 + key, []]);
  const transactions = [1, 2].map((key) => ["txn", [...padding, ["r", 3 - key, []], ["append", key, 7]]]);
  const file = writeHistory([...transactions, ["txn", [["r", 1, [7]], ["r", 2, [7]]]], ["txn", [["append", 9, 1]]]]);
  return checkReport(`analyze --consistency serializable ${file}`, async (page) => {
    assert.match(await page.locator("h1 + .scope").innerText(), /Holds: .*read-committed/);
    const labels = await page.locator(".cycle").first().locator("g text").allTextContents();
    assert.deepEqual(labels.map((label) => label.slice(0, 9)), ["rw on key", "rw on key"]);
    const rows = await getTexts(page, ".violation:visible .evidence tr");
    assert.ok(rows.length === 2 && rows.every((row) => /^T[12][^]*\["append" [12] 7\]\]/.test(row)), `${rows}`);
    await page.getByLabel("Key").fill("2");
    assert.match(await getStatus(page), /^3 of 4 operations match/);
  });
});

test("a history that is too large keeps the neighbourhood of its violation, and marks the gap", () => {
  const writes = Array.from({ length: 2000 }, () => ["write", randomBytes(7500).toString("base64")]);
  return checkReport(`analyze ${writeHistory([...writes, ["read", writes[1990][1]]])}`, async (page) => {
    assert.match(await getDetails(page), /lines 4001-4002/);
    const [, omittedCount] = (await page.locator(".viewer .alarm").innerText()).match(/(\d+) operations .* are omitted/);
    await page.locator(".operations").press("Home");
    assert.match((await getTexts(page, ".rows .after-gap"))[0], new RegExp(`⋯ ${omittedCount} omitted above`));
  });
});

test("text from a history stays text", () => {
  const markup = "</script><img src=x onerror=alert(1)>";
  return checkReport(`analyze ${writeHistory([["write", markup], ["read", `${markup}!`]])}`, async (page) => {
    assert.ok((await getDetails(page)).includes(markup));
    assert.ok((await page.locator(".explanation").innerText()).includes(markup));
    assert.equal(await page.locator("img").count(), 0);
  });
});
