// Tests the reports of traces, audits, logs and shard keys.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { checkReport, directory } from "./support.js";

const getCurrentStep = (parent) => parent.locator("[aria-current=true] .step-label").first().innerText();

test("a trace opens on its last step, and the keys step through it", () =>
  checkReport("run tests/scenarios/figure-2.txt", async (page) => {
    const last = Number(await getCurrentStep(page));
    assert.equal(last, await page.locator(".steps li").count());
    assert.ok((await page.locator(".oplogs:visible b").count()) > 0);
    assert.ok((await page.locator(".arrows path").count()) > 0);
    await page.keyboard.press("ArrowLeft");
    assert.equal(Number(await getCurrentStep(page)), last - 1);
    await page.keyboard.press("Shift+Home");
    await page.keyboard.press("ArrowRight");
    assert.equal(await getCurrentStep(page), "2");
    assert.equal(await page.locator(".oplogs:visible b").count(), 0);
  }));

test("a sharded trace has a lane for each actor, on a dark page if that is preferred", () =>
  checkReport(
    "check sharding --mutate no-write-block",
    async (page) => {
      assert.ok((await page.locator(".names div").allInnerTexts()).includes("cfg"));
      assert.match(await page.locator(".actor-states:visible .changed").innerText(), /cfg gives .*key 0 to s2/);
      await page.keyboard.press("Shift+Home");
      assert.doesNotMatch(await page.locator(".actor-states:visible").innerText(), /cfg gives .*to s2/);
      assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(20, 23, 28)");
    },
    { colorScheme: "dark" },
  ));

test("a fuzz failure has members, clients and faults on one time axis", () =>
  checkReport("fuzz replica-set --seed 2 --workload set --write-concern 1 --faults partition", async (page) => {
    assert.match(await page.locator("h1").innerText(), /acknowledged-write-survives/);
    for (const part of [".role.primary", ".op.marked", ".band"]) assert.ok(await page.locator(`.canvas ${part}`).count(), part);
    const opened = await getCurrentStep(page);
    await page.getByText("← Back").click();
    await page.keyboard.press("Shift+Home");
    assert.notEqual(await getCurrentStep(page), opened);
  }));

test("a double click stays on its step, and a click on a column selects that step", () =>
  checkReport("run tests/scenarios/figure-2.txt", async (page) => {
    const expected = Number(await getCurrentStep(page)) - 7;
    await page.locator(".steps li").nth(expected - 1).dblclick({ delay: 20 });
    assert.equal(Number(await getCurrentStep(page)), expected);
    await page.locator(".ticks span", { hasText: /^step 3$/ }).click();
    assert.equal(await getCurrentStep(page), "3");
  }));

test("the lanes mark commits, rollbacks and the violation", () =>
  checkReport("check replica-set --mutate commit-earlier-term", async (page) => {
    assert.match(await page.locator(".milestone.commit").first().getAttribute("title"), /commits/);
    const [mark, cursor] = await Promise.all([".violation-mark", ".cursor"].map((selector) => page.locator(selector).boundingBox()));
    assert.equal(mark.x, cursor.x);
  }).then(() =>
    checkReport("check replica-set --witness rollback", async (page) => {
      assert.match(await page.locator(".milestone.rollback").getAttribute("title"), /rolls back/);
      assert.equal(await page.locator(".violation-mark").count(), 0);
    }),
  ));

test("a run that is not shrunk shows its lost write and its failover, and marks the gaps", () =>
  checkReport("fuzz replica-set --seed 2 --workload set --write-concern 1 --faults partition --no-shrink", async (page) => {
    const [, client, , element] = await page.locator(".evidence tr").first().locator("td").allInnerTexts();
    await page.locator(".evidence tr").first().click();
    assert.match(await page.locator("[aria-current=true]").innerText(), new RegExp(`${client} learns that its add of ${element} succeeded`));
    assert.match(await page.locator(".steps").innerText(), /omitted[^]*becomes primary of term 2[^]*omitted[^]*rolls back/);
    assert.match(await page.locator(".band").first().innerText(), /messages (between|from) n\d/);
    assert.doesNotMatch(await page.locator("body").textContent(), /start-network|process \d|lines? \d/);
  }));

test("a user's protocol has a lane for each actor, and the states at each step", () =>
  checkReport(
    "check --no-write-back",
    async (page) => {
      assert.ok((await page.locator(".names div").count()) > 4 && (await page.locator(".arrows path").count()) > 0);
      const lastStates = await page.locator(".oplogs:visible .states").innerText();
      await page.keyboard.press("Shift+Home");
      assert.notEqual(await page.locator(".oplogs:visible .states").innerText(), lastStates);
    },
    { program: process.env.ABD ?? "target/debug/examples/abd" },
  ));

test("shard keys are rendered side by side", () =>
  checkReport("shard key --key {createdAt:1} --key {customerId:1}", async (page) => {
    const [first, second] = await Promise.all((await page.locator(".candidates section").all()).map((key) => key.boundingBox()));
    assert.equal(first.y, second.y);
    assert.match(await page.locator(".best h3").innerText(), /customerId/);
    assert.match(await page.locator("h1").innerText(), /The data and the queries are generated/);
  }));

test("the balancer's page has a bar for each shard, and explains jumbo ranges", () =>
  checkReport("shard balance --key {status:1} --range-size 100KB", async (page) => {
    assert.match(await page.locator(".explanation").innerText(), /s0 stays the fullest, because .* 3 jumbo ranges/);
    assert.equal(await page.locator(".bars tr").count(), 4);
  }));

test("an audit has its answers, and a counterexample for each anomaly found", () =>
  checkReport("audit --runs 40 --config examples/rs-conf.json --uri mongodb://me:hunter2@db/?w=1", async (page) => {
    assert.equal(await page.locator(".findings dt").count(), 9);
    assert.equal(await page.locator(".stepper").count(), 3);
    assert.ok(!(await page.content()).includes("hunter2"));
    const steppers = await page.locator(".stepper").all();
    const getCurrentSteps = () => Promise.all(steppers.map(getCurrentStep));
    await steppers[0].locator(".steps li[data-x]").nth(3).click();
    const before = await getCurrentSteps();
    await steppers[2].evaluate((element) => element.scrollIntoView({ block: "center" }));
    await page.keyboard.press("Shift+End");
    await page.keyboard.press("ArrowLeft");
    assert.deepEqual((await getCurrentSteps()).map((step, index) => step !== before[index]), [true, false, false]);
    await page.keyboard.press("Home");
    await page.waitForFunction(() => scrollY === 0);
    await page.setViewportSize({ width: 420, height: 800 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 420);
  }));

test("logs are drawn as a lane for each member, and their names stay text", () => {
  const logs = join(directory, "logs");
  mkdirSync(logs);
  ["<img src=x>", "n2"].forEach((name, index) => {
    const won = { t: { $date: `2027-01-04T15:00:0${index}.000+00:00` }, id: 21450, attr: { term: 1 } };
    writeFileSync(join(logs, `${name}.log`), JSON.stringify(won));
  });
  return checkReport(`analyze --logs ${logs}`, async (page) => {
    assert.match(await page.locator("h1").innerText(), /one-primary-per-term is violated/);
    assert.deepEqual((await page.locator(".names div").allInnerTexts()).slice(0, 2), ["<img src=x>", "n2"]);
    assert.equal(await page.locator(".role.primary").count(), 2);
  });
});

test("the audit of a change has its commands, and a trace with each member's config", () =>
  checkReport("audit --config examples/rs-conf.json --to examples/rs-conf-new.json --uri mongodb://db/?w=majority --runs 5", async (page) => {
    assert.equal(await page.locator(".findings dt").count(), 4);
    assert.match(await page.locator("pre").first().innerText(), /rs\.reconfig\(cfg\);/);
    assert.match(await page.locator(".oplogs:visible").innerText(), /config 2 of term 1 \(SNA\)/);
  }));
