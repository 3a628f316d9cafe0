// Tests of client.js for Node's test runner. They move the clock, and play the collector.
import assert from "node:assert/strict";
import { afterEach, beforeEach, mock, test } from "node:test";
import { setImmediate as settle } from "node:timers/promises";
import { reporting } from "./client.mjs";

let posts, answer, provider, warnings;

beforeEach(() => {
  mock.timers.enable({ apis: ["setTimeout", "Date"], now: 1_000_000 });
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

test("a click is dated after an exposure whose request was slow", async () => {
  const dates = [];
  const delays = [4000, 0];
  answer = ({ sentAtMs, events: [event] }) => {
    mock.timers.tick(delays.shift());
    dates.push(Date.now() - (sentAtMs - event.creationDateMs)); // This is the server's sum.
    return new Response("{}");
  };
  show("a");
  await provider.flush();
  mock.timers.setTime(Date.now() - 3900); // The click came while that request was under way.
  provider.track("click");
  mock.timers.setTime(Date.now() + 3900);
  await provider.flush();
  assert.ok(dates[1] >= dates[0], `${dates}`);
});
