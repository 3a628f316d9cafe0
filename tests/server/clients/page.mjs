// Runs page.js as a page of the shop would: with its relative URLs, and a signed-in user's cookie.
import { readFileSync, writeFileSync } from "node:fs";

const shop = process.argv[2];
const bulk = await fetch(`${shop}/flags/ofrep/v1/evaluate/flags`, { method: "POST", body: "{}" });
const cookie = (await fetch(`${shop}/sign-in`)).headers.get("set-cookie").split(";")[0];

const realFetch = fetch;
globalThis.fetch = (input, options) => {
  const request = new Request(input, options);
  request.headers.set("cookie", cookie);
  return realFetch(request);
};

writeFileSync("client.mjs", await (await fetch(`${shop}/flags/client.js`)).text());
const page = readFileSync("page.js", "utf8").replace("/flags/client.js", "./client.mjs");
writeFileSync("resolved.mjs", page.replaceAll('"/flags', `"${shop}/flags`));
await import("./resolved.mjs");
console.log(JSON.stringify({ withoutSession: bulk.status })); // Node then waits for the batch.
