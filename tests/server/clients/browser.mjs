// Drives examples/browser_flags.py in Chromium, and prints what each page showed as a line of JSON.
// The browser then stays open until standard input ends, so that closed pages' requests can finish.
import { readFileSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as pause } from "node:timers/promises";
import { chromium } from "playwright-core";

const [executablePath, shop, listedPort, foreignPort] = process.argv.slice(2);
const COLLECTOR = "**/v1/data/collector";

const browser = await chromium.launch({
  executablePath,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});

/** The same page, on another origin. */
function elsewhere(port) {
  const page = readFileSync("browser_flags.html", "utf8").replaceAll('"/flags', `"${shop}/flags`);
  const server = createServer((request, response) => {
    const isScript = request.url === "/openfeature.js";
    response.setHeader("Content-Type", isScript ? "text/javascript" : "text/html");
    response.end(isScript ? readFileSync("openfeature.js") : page);
  });
  server.listen(port, "127.0.0.1").unref();
  return `http://127.0.0.1:${port}`;
}

async function userOf(context) {
  const [cookie] = await context.cookies();
  return JSON.parse(Buffer.from(cookie.value.split(".")[0], "base64")).user;
}

async function visitor() {
  const context = await browser.newContext();
  await context.request.get(shop); // This starts the session.
  return { context, page: await context.newPage(), user: await userOf(context) };
}

async function click(page) {
  await page.waitForSelector("#banner");
  return page.evaluate(() => (banner.click(), banner.textContent));
}

async function clickAndLeave(origin, leave) {
  const { page, user } = await visitor();
  await page.goto(origin);
  const text = await click(page);
  await leave(page);
  return { user, text };
}

async function fromForeignOrigin() {
  const { page, user } = await visitor();
  await page.goto(elsewhere(foreignPort));
  const answered = page.waitForResponse(COLLECTOR);
  const body = JSON.stringify({ events: [{ kind: "tracking", key: "click-banner" }] });
  const options = { method: "POST", mode: "no-cors", credentials: "include", body };
  await page.evaluate((post) => void fetch(...post), [`${shop}/flags/v1/data/collector`, options]);
  return { user, status: (await answered).status(), isShown: await page.isVisible("#banner") };
}

async function acrossSignIn() {
  const { context, page, user } = await visitor();
  await page.goto(shop);
  const before = { user, text: await click(page) };
  await page.fill("input", "ada");
  await page.press("input", "Enter");
  await page.waitForSelector("output:has-text('Signed in')");
  const after = { user: await userOf(context), text: await click(page) };
  await page.close();
  return [before, after];
}

async function editTheFlag() {
  const flags = JSON.parse(readFileSync("browser_flags.json"));
  flags.banner.variations = { sale: "New sale", shipping: "New shipping" };
  flags.banner.defaultRule.percentage = { sale: 10, shipping: 90 };
  writeFileSync("draft.json", JSON.stringify(flags));
  renameSync("draft.json", "browser_flags.json");
  while (readdirSync(".").filter((name) => name.startsWith("changed-")).length < 2) await pause(50);
}

/** The page cannot report until the flag has changed, and then it fetches the new one. */
async function duringAnEdit() {
  const { page, user } = await visitor();
  await page.route(COLLECTOR, (route) => route.abort());
  const failed = page.waitForEvent("requestfailed");
  await page.goto(shop);
  await click(page);
  await failed;
  await editTheFlag();
  const retried = page.waitForResponse(COLLECTOR);
  await page.unroute(COLLECTOR);
  const receipt = await (await retried).json();
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  await page.waitForSelector("#banner:has-text('New')");
  const text = await click(page);
  await page.close();
  return { user, text, receipt };
}

/** The provider fails for this user as soon as the page has its flags. */
async function duringAnOutage() {
  const { page, user } = await visitor();
  const answerAndFail = async (route) => {
    const response = await route.fetch();
    writeFileSync(`down-${user}`, "");
    await route.fulfill({ response });
  };
  await page.route("**/evaluate/flags", answerAndFail, { times: 1 });
  await page.goto(shop);
  await click(page);
  await page.close();
  return { user };
}

const close = (page) => page.close();
const navigate = (page) => page.goto("about:blank");
const left = [];
for (const leave of [close, navigate, close, navigate, close, close]) {
  left.push(await clickAndLeave(shop, leave));
}
const seen = {
  left,
  listed: await clickAndLeave(elsewhere(listedPort), close),
  foreign: await fromForeignOrigin(),
  signIn: await acrossSignIn(),
  outage: await duringAnOutage(),
  edit: await duringAnEdit(),
};
console.log(JSON.stringify(seen));
process.stdin.on("end", () => browser.close()).resume();
