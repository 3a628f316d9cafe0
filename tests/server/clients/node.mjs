// Evaluates flags with one of npm's OFREP providers, and prints their details as JSON.
const [kind, baseUrl, header, defaults] = process.argv.slice(2);
const options = { baseUrl, headers: [JSON.parse(header)] };
const context = { targetingKey: "cy", plan: "pro" };

let client;
if (kind === "web") {
  const { OpenFeature } = await import("@openfeature/web-sdk");
  const { OFREPWebProvider } = await import("@openfeature/ofrep-web-provider");
  const provider = new OFREPWebProvider({ ...options, cacheMode: "disabled" });
  await OpenFeature.setProviderAndWait(provider, context);
  client = OpenFeature.getClient();
} else {
  const { OpenFeature } = await import("@openfeature/server-sdk");
  const { OFREPProvider } = await import("@openfeature/ofrep-provider");
  await OpenFeature.setProviderAndWait(new OFREPProvider(options));
  client = OpenFeature.getClient(context);
}

const types = { boolean: "Boolean", string: "String", number: "Number", object: "Object" };
const found = {};
for (const [key, fallback] of Object.entries(JSON.parse(defaults))) {
  const details = await client[`get${types[typeof fallback]}Details`](key, fallback);
  found[key] = [details.value, details.reason, details.errorCode ?? null];
}
console.log(JSON.stringify(found));
process.exit(0);
