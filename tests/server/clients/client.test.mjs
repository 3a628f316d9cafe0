// Tests of client.js for Node's test runner. They move the clock, and play the collector.
import assert from "node:assert/strict";
import { afterEach, beforeEach, mock, test } from "node:test";
import { setImmediate as settle } from "node:timers/promises";
import { reporting } from "./client.mjs";

let posts, answer, provider, warnings;

beforeEach(() => {
  mock.timers.enable({ apis: ["setTimeout", "Date"], now: 1_000_000 });
  mock.getter(performance, "timeOrigin", () => 0);
  mock.method(performance, "now", () => Date.now());
  posts = [];
  answer = () => new Response("{}");
  warnings = mock.method(console, "warn", () => {}).mock;
  mock.method(globalThis, "fetch", async (_url, options) => {
    const post = { ...options, ...JSON.parse(new TextDecoder().decode(options.body)) };
    posts.push(post);
    return answer(post);
  });
  globalThis.document = Object.assign(new EventTarget(), { visibilityState: "visible" });
  provider = reporting({}, "/collector", { headers: () => ({ Authorization: "Bearer token" }) });
});

afterEach(() => mock.reset());

const show = (exposure) =>
  provider.hooks[0].after({ flagKey: "banner", context: {} }, { flagMetadata: { exposure } });
const keysOf = (post) => post.events.map(({ key }) => key);

async function pass(ms) {
  mock.timers.tick(ms);
  await settle();
}

test("events wait a second, and go together as they were when they happened", async () => {
  const details = { value: 1 };
  show("a");
  provider.track("click", { plan: "pro" }, details);
  details.value = 2;
  await pass(999);
  assert.equal(posts.length, 0);
  await pass(1);
  assert.deepEqual(posts.map(keysOf), [["banner", "click"]]);
  assert.deepEqual(posts[0].events[1].trackingEventDetails, { value: 1 });
  assert.equal(posts[0].headers.get("Authorization"), "Bearer token");
});

test("an exposure is sent again only after another answer", async () => {
  ["a", "a", undefined, "b", "a"].forEach(show);
  await provider.flush();
  assert.deepEqual(posts[0].events.map(({ exposure }) => exposure), ["a", "b", "a"]);
});

test("a page that hides sends at once, and so does what it tracks afterwards", async () => {
  provider.track("before");
  document.visibilityState = "hidden";
  document.dispatchEvent(new Event("visibilitychange"));
  provider.track("after");
  await settle();
  assert.deepEqual(posts.map(keysOf), [["before"], ["after"]]);
  assert.ok(posts.every(({ keepalive }) => keepalive));
});

test("requests that are under way together keep within the keepalive limit", async () => {
  for (let n = 0; n < 300; n++) provider.track(`click-${n}`, {}, { note: "é".repeat(300) });
  assert.equal(await provider.flush(), true);
  const kept = posts.filter(({ keepalive }) => keepalive).map(({ body }) => body.length);
  assert.equal(kept.length, 2);
  assert.ok(kept[0] + kept[1] <= 65_536);
  assert.equal(new Set(posts.flatMap(keysOf)).size, 300);
});

for (const failure of [503, 429, "no network"]) {
  test(`after ${failure}, the same events are tried again`, async () => {
    answer = () => {
      if (failure === "no network") throw new TypeError("Failed to fetch");
      return new Response("", { status: failure, headers: { "Retry-After": "30" } });
    };
    provider.track("click");
    assert.equal(await provider.flush(), false);
    answer = () => new Response("{}");
    await pass(29_000);
    assert.equal(posts.length, failure === "no network" ? 2 : 1);
    await pass(1000);
    assert.equal(posts.length, 2);
    assert.deepEqual(posts[1].events, posts[0].events);
  });
}

test("a batch that is too large is halved, and one that is not allowed is dropped", async () => {
  answer = ({ events }) => new Response("{}", { status: events.length > 2 ? 413 : 200 });
  [..."abcd"].forEach((key) => provider.track(key));
  await provider.flush();
  assert.deepEqual(posts.slice(1).map(keysOf), [["a", "b"], ["c", "d"]]);
  answer = () => new Response("{}", { status: 401 });
  provider.track("e");
  await provider.flush();
  await pass(600_000);
  assert.deepEqual([posts.length, warnings.callCount()], [4, 1]);
});

test("an event that cannot be sent is dropped with a warning, and nothing throws", async () => {
  const cycle = {};
  cycle.self = cycle;
  provider.track("cycle", {}, cycle);
  provider.track("large", {}, { note: "x".repeat(20_000) });
  provider.track("cut", {}, { note: "😀".slice(0, 1) });
  await provider.onClose();
  assert.deepEqual([posts.map(keysOf), warnings.callCount()], [[["cut"]], 2]);
  assert.equal(posts[0].events[0].trackingEventDetails.note, "\ufffd");
});

test("the queue has a limit", async () => {
  for (let n = 0; n < 1005; n++) provider.track("click");
  await provider.flush();
  assert.deepEqual([posts.flatMap(keysOf).length, warnings.callCount()], [1000, 5]);
});

test("setting the clock back does not put a click before its exposure", async () => {
  const steady = [5000, 5100, 5200];
  mock.method(performance, "now", () => steady[0]);
  show("a");
  steady.shift();
  mock.timers.setTime(Date.now() - 120_000);
  provider.track("click");
  steady.shift();
  await provider.flush();
  const [{ sentAtMs, events }] = posts;
  assert.deepEqual(events.map(({ creationDateMs }) => sentAtMs - creationDateMs), [200, 100]);
});

test("a click says how late a slow request may have dated its exposure", async () => {
  let arrive;
  answer = () => new Promise((resolve) => (arrive = resolve));
  const shownAtMs = Date.now();
  show("a");
  await pass(1000);
  answer = () => new Response("{}");
  provider.track("while it is under way");
  await pass(1000);
  await pass(2000);
  arrive(new Response("{}"));
  await settle();
  mock.timers.setTime(shownAtMs + 2500); // A click that was still queued when the answer came.
  provider.track("once it has arrived");
  await pass(1000);
  provider.track("long after");
  await provider.flush();
  const bounds = posts.slice(1).map(({ events: [event] }) => event.notBeforeMs);
  assert.deepEqual(bounds, [shownAtMs + 10_000, shownAtMs + 3000, undefined]);
});

/** The collector's answer while its provider is down. */
function takeOnlyActions({ events }) {
  const retry = [...events.keys()].filter((index) => events[index].kind === "feature");
  return Response.json({ retry }, { status: retry.length === events.length ? 503 : 200 });
}

test("an exposure that is asked for again goes alone, and is dated before its click", async () => {
  answer = takeOnlyActions;
  show("a");
  provider.track("click");
  assert.equal(await provider.flush(), false);
  answer = () => new Response("{}");
  await pass(1500);
  assert.deepEqual(posts.map(keysOf), [["banner", "click"], ["banner"]]);
  const [first, again] = posts.map(({ events }) => events[0]);
  assert.deepEqual(again, { ...first, creationDateMs: first.creationDateMs - 10_000 });
});

test("an exposure that could only follow its click is dropped, and shown anew", async () => {
  answer = takeOnlyActions;
  show("a");
  provider.track("click");
  await provider.flush();
  await pass(300_000);
  assert.deepEqual([posts.length, warnings.callCount()], [1, 1]);
  show("a");
  await provider.flush();
  assert.deepEqual(keysOf(posts[1]), ["banner"]);
});

test("an old exposure is kept if its click has waited with it", async () => {
  answer = () => new Response("", { status: 502 });
  show("a");
  provider.track("click");
  await provider.flush();
  await pass(600_000);
  assert.deepEqual(keysOf(posts[1]), ["banner", "click"]);
});

test("what a page tracks as it leaves does not wait for an earlier failure's retry", async () => {
  answer = takeOnlyActions;
  show("a");
  await provider.flush();
  document.addEventListener("visibilitychange", () => provider.track("leave"));
  document.visibilityState = "hidden";
  document.dispatchEvent(new Event("visibilitychange"));
  await settle();
  assert.ok(posts.flatMap(keysOf).includes("leave"));
});

test("a token may come from an async function", async () => {
  provider = reporting({}, "/collector", { headers: async () => ({ Authorization: "Bearer new" }) });
  provider.track("click");
  await provider.flush();
  assert.equal(posts[0].headers.get("Authorization"), "Bearer new");
});

test("mistakes in the set-up are told, and stale exposures are not", async () => {
  assert.throws(() => reporting({}), /needs the collector's URL/);
  const answers = [
    Response.json({ refused: { stale: 1 }, message: "another answer" }),
    Response.json({ refused: { unlisted: 1 }, message: "'clack' is not allowed" }),
    new Response("<!doctype html>"),
  ];
  for (const response of answers) {
    answer = () => response;
    provider.track("clack");
    await provider.flush();
  }
  const [unlisted, wrongUrl, ...others] = warnings.calls.map((call) => call.arguments[0]);
  assert.match(unlisted, /'clack' is not allowed/);
  assert.match(wrongUrl, /200 from \/collector: that is not the collector's answer/);
  assert.deepEqual(others, []);
});
