// The console as an operator uses it, against a real node.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, afterEach, before, test } from "node:test";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const SECRET = "a-secret-for-this-test";
const MARKUP = `<img/src=x/onerror=alert(1)><b>"'&amp;</b>`;
const PATIENCE = 60_000;

let directory, node, nameServer, origin, browser, page;
/** Script errors, alerts, breaches of the page's policy, and requests to other hosts. */
const mishaps = [];

before(async () => {
  directory = await mkdtemp(join(tmpdir(), "apogee-console-"));
  const ports = ["namesrv", "broker", "grpc", "http"].flatMap((name) => [`--${name}-port`, "0"]);
  node = spawn(
    process.env.APOGEE_BIN,
    ["serve", "--data", directory, "--flush", "async", "--admin-user", "root", ...ports],
    { env: { ...process.env, APOGEE_ADMIN_SECRET: SECRET }, stdio: ["ignore", "pipe", "inherit"] },
  );
  for await (const line of createInterface(node.stdout)) {
    [, nameServer, origin] = line.match(/name server (\S+),.* console (\S+),/) ?? [];
    if (origin) break;
  }
  browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
    ],
  });
  page = await browser.newPage({ baseURL: origin });
  page.setDefaultTimeout(PATIENCE);
  page.on("pageerror", (error) => mishaps.push(error));
  page.on("dialog", (alert) => mishaps.push(alert.message()) && alert.dismiss());
  page.on("console", (line) => line.text().includes("Content Security Policy") && mishaps.push(line.text()));
  page.on("request", (request) => request.url().startsWith(origin) || mishaps.push(request.url()));
});

afterEach(() => assert.deepEqual(mishaps.splice(0), []));

after(async () => {
  await browser?.close();
  if (node.kill()) await once(node, "exit");
  await rm(directory, { recursive: true });
});

async function apogee(...words) {
  const common = ["-n", nameServer, "--timeout", "60s"];
  const options = { env: { ...process.env, APOGEE_USER: "root", APOGEE_SECRET: SECRET }, timeout: PATIENCE };
  const { stdout } = await promisify(execFile)(process.env.APOGEE_BIN, [...common, ...words], options);
  return stdout.trim();
}

const press = (name, scope = page) => scope.getByRole("button", { name, exact: true }).click();
const dialog = () => page.getByRole("dialog");
const see = (text, scope = page) => scope.getByText(text).first().waitFor();
const heading = (name) => page.getByRole("heading", { name, level: 1 }).waitFor();

async function submit(opener, fields, button) {
  await press(opener);
  for (const [label, value] of Object.entries(fields))
    await dialog().getByLabel(label, { exact: true }).fill(value);
  await press(button, dialog());
}

test("a shared link leads through signing in to its page", async () => {
  await page.goto("/topics?q=nothing");
  await page.getByLabel("User").fill("root");
  await page.getByLabel("Secret").fill("wrong");
  await press("Sign in");
  await see("the secret is wrong");
  await page.getByLabel("Secret").fill(SECRET);
  await page.keyboard.press("Enter");
  await see("No topic matches");
});

test("a topic is created, sent to, and its message found by keyboard", async () => {
  await page.goto("/topics");
  await submit("Create topic", { Name: "orders", Queues: "1", Retention: "soon" }, "Create");
  await see("must be 1s or more", dialog());
  await dialog().getByLabel("Retention").fill("7d");
  await press("Create", dialog());
  await see("set for this topic");

  await submit("Send message", { Body: '{"sum":250}', Tag: "paid", Keys: "o-17" }, "Send");
  await see("Sent as");
  await page.keyboard.press("/");
  await page.keyboard.type("o-17");
  await page.keyboard.press("Enter");
  await see("1 message with this key");
  await page.locator("a[href^='/messages/']").click();
  await see("Stored on broker-a, in queue 0 at offset 0");
  assert.equal(await page.getByLabel("Body", { exact: true }).textContent(), '{\n  "sum": 250\n}');
  await page.getByRole("link", { name: "Hex" }).click();
  await see("7b 22 73 75 6d");
});

test("a shorter retention is saved only after a question", async () => {
  const retention = async () =>
    JSON.parse(await apogee("topic", "describe", "orders", "-o", "json")).attributes.retention;
  const question = page.getByRole("dialog", { name: "Confirm" });
  await page.goto("/topics/orders");
  await submit("Edit", { Retention: "1d" }, "Save");
  await see("older than 1day", question);
  await press("Cancel", question);
  await see("Nothing was changed");
  assert.equal(await retention(), "7d");
  await press("Save", dialog());
  await press("Save", question);
  await see("The topic is changed");
  assert.equal(await retention(), "1d");
});

test("the live tail shows a message without a reload", async () => {
  await page.goto("/topics/orders?live=1");
  await apogee("produce", "orders", "just-arrived");
  await see("just-arrived");
});

test("a seek is previewed, and then made", async () => {
  await apogee("consume", "orders", "--group", "audit", "--count", "2");
  await page.goto("/groups/audit");
  await submit("Seek", { Position: "earliest" }, "Preview");
  await see("Replays 2");
  await press("Move offsets");
  await see("The offsets are moved");
  assert.equal(JSON.parse(await apogee("group", "describe", "audit", "-o", "json")).lag, 2);
});

test("a dead letter is redriven, and its group gets it again", async () => {
  await apogee("topic", "create", "jobs", "--queues", "1");
  await apogee("group", "create", "workers");
  await apogee("topic", "create", "%DLQ%workers", "--queues", "1");
  await apogee("produce", "%DLQ%workers", "resize-photo");
  await page.goto("/dead-letters");
  await page.getByRole("link", { name: "workers", exact: true }).click();
  await press("Redrive");
  await see("1 redriven");
  await see("redriven", page.getByRole("table"));
  assert.equal(await apogee("consume", "%RETRY%workers", "--count", "1"), "resize-photo");
});

test("a timer is cancelled and a transaction committed, each after a question", async () => {
  await apogee("produce", "orders", "reminder", "--delay", "1h");
  await page.goto("/timers");
  await press("Cancel timer");
  await press("Cancel", dialog());
  assert.notEqual(await apogee("timer", "list"), "");
  await press("Cancel timer");
  await press("Cancel timer", dialog());
  await see("No timer is pending");

  await apogee("produce", "orders", "charge", "--transaction", "unknown");
  await page.goto("/transactions");
  await page.locator("a[href^='/messages/']").click();
  await press("Commit");
  await press("Commit", dialog());
  await see("Committed and stored");
});

test("markup in a message stays text on every page", async () => {
  const marked = ["--key", MARKUP, "--tag", MARKUP, "--id", MARKUP, "-p", `note=${MARKUP}`];
  await apogee("produce", "orders", MARKUP, ...marked, "--delay", "1h");
  await apogee("produce", "orders", MARKUP, ...marked, "--transaction", "unknown");
  await apogee("produce", "orders", JSON.stringify({ [MARKUP]: MARKUP }), ...marked);
  await apogee("produce", "%DLQ%workers", MARKUP, ...marked);
  const encoded = encodeURIComponent(MARKUP);
  for (const path of [
    "/topics/orders",
    "/messages?topic=orders",
    `/messages?q=${encoded}`,
    `/messages/${encoded}?view=text`,
    "/dead-letters/workers",
    "/timers",
    "/transactions",
    `/topics/${encoded}`,
  ]) {
    await page.goto(path);
    assert.ok((await page.locator("main").textContent()).includes("<img/src=x/onerror=alert(1)><b>"), path);
    assert.equal(await page.locator("main img, main b").count(), 0, path);
  }
});

test("a topic is deleted, and signing out ends the session", async () => {
  await page.goto("/topics/jobs");
  await press("Delete");
  await press("Delete", dialog());
  await heading("Topics");
  assert.equal(await apogee("topic", "list"), "orders");
  await press("Sign out");
  await heading("Sign in");
  await page.goto("/");
  await heading("Sign in");
});
