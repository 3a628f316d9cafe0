// Adds exposures and track() to OpenFeature's OFREP web provider, which reports neither.
//
//   const provider = new OFREPWebProvider({ baseUrl: "/flags", cacheMode: "network-first" });
//   await OpenFeature.setProviderAndWait(reporting(provider, "/flags/v1/data/collector"));

// A keepalive request outlives its page. Browsers allow 64 KiB of them at once, for the whole page.
const KEEPALIVE_BYTES = 60_000;
// A batch takes half of that, so that a second one fits if the page closes during the first.
const BATCH_BYTES = 29_000;
const BATCH_EVENTS = 100;
// The server refuses an event of over 16 KiB.
const EVENT_BYTES = 16_000;
const QUEUE_EVENTS = 1000;

const BATCH_DELAY_MS = 1000;
const TIMEOUT_MS = 10_000;
const LONGEST_BACKOFF_MS = 60_000;

/**
 * Make a provider report to the server at `collectorUrl`, and return that provider.
 *
 * It gains `flush()`, which sends what is queued and resolves to whether nothing is left.
 * Cookies are always sent. `headers` is for a token: an object, or a function that returns one.
 */
export function reporting(provider, collectorUrl, { headers = {} } = {}) {
  const outbox = new Outbox(collectorUrl, headers);
  const lastShown = new Map();

  const exposureHook = {
    after({ flagKey, context }, { flagMetadata }) {
      // The server's stamp names the user and the answer, so an equal one is a repeat.
      const exposure = flagMetadata?.exposure;
      if (!exposure || lastShown.get(flagKey) === exposure) return;
      if (outbox.add({ kind: "feature", key: flagKey, exposure, evaluationContext: context })) {
        lastShown.set(flagKey, exposure);
      }
    },
  };

  const sendIfHidden = () => {
    if (isHidden()) outbox.flush();
  };
  const sendNow = () => outbox.flush();
  globalThis.document?.addEventListener("visibilitychange", sendIfHidden);
  globalThis.addEventListener?.("pagehide", sendNow);

  const closeProvider = provider.onClose?.bind(provider);
  return Object.assign(provider, {
    hooks: [...(provider.hooks ?? []), exposureHook],
    track(key, evaluationContext, trackingEventDetails) {
      outbox.add({ kind: "tracking", key, evaluationContext, trackingEventDetails });
    },
    flush: sendNow,
    async onClose() {
      await outbox.flush();
      await closeProvider?.();
    },
  });
}

/** Events on their way to the collector. */
class Outbox {
  #url;
  #headers;
  /** What waits to be sent, oldest first. Each entry has an `event`, and its size in `bytes`. */
  #queue = [];
  #requests = new Set();
  #keepaliveBytes = 0;
  #timer = null;
  #failures = 0;
  /** The longest that a request with an exposure has taken. */
  #slowestMs = 0;

  constructor(url, headers) {
    this.#url = url;
    this.#headers = headers;
  }

  /** Queue a copy of an event, and say whether it could be. This never throws. */
  add(fields) {
    let text;
    try {
      const event = { ...fields, eventId: newId(), creationDateMs: Date.now() };
      text = JSON.stringify(event, wellFormed);
    } catch {
      return dropped(`"${fields.key}" cannot be written as JSON`);
    }
    const bytes = new TextEncoder().encode(text).length;
    if (bytes > EVENT_BYTES) return dropped(`"${fields.key}" is over ${EVENT_BYTES} bytes`);
    if (this.#queue.length >= QUEUE_EVENTS) return dropped(`"${fields.key}" met a full queue`);
    this.#queue.push({ event: JSON.parse(text), bytes });

    // A hidden page may never run a timer again, and a closing one can send only so much.
    const isUrgent = isHidden() || sizeOf(this.#queue) >= BATCH_BYTES;
    if (isUrgent && this.#failures === 0) {
      queueMicrotask(() => this.flush());
    } else if (this.#timer === null) {
      this.#flushAfter(BATCH_DELAY_MS);
    }
    return true;
  }

  /** Start to send everything, and resolve to whether nothing is left to try again. */
  async flush() {
    clearTimeout(this.#timer);
    this.#timer = null;
    while (this.#queue.length > 0) {
      const request = this.#send(this.#takeBatch());
      this.#requests.add(request);
      request.finally(() => this.#requests.delete(request));
    }
    const outcomes = await Promise.all(this.#requests);
    return outcomes.every(Boolean);
  }

  #flushAfter(delayMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.flush(), delayMs);
  }

  #takeBatch() {
    let count = 0;
    let bytes = 0;
    for (const entry of this.#queue) {
      bytes += entry.bytes;
      if (count === BATCH_EVENTS || bytes > BATCH_BYTES) break;
      count += 1;
    }
    return this.#queue.splice(0, count);
  }

  /** Resolves to false if the batch went back into the queue. */
  async #send(batch) {
    const response = await this.#post(batch);
    const status = response?.status;
    if (!response || status === 408 || status === 429 || status >= 500) {
      this.#retryLater(batch, Number(response?.headers.get("Retry-After")));
      return false;
    }
    this.#failures = 0;
    if ((status === 400 || status === 413) && batch.length > 1) {
      // One bad event, or a low limit, must not cost the others.
      const half = Math.ceil(batch.length / 2);
      const isFirstSettled = await this.#send(batch.slice(0, half));
      const isSecondSettled = await this.#send(batch.slice(half));
      return isFirstSettled && isSecondSettled;
    }
    // After a 401, a later try could only credit the events to whoever signs in next.
    if (!response.ok) dropped(`the server answered ${status} to a batch of ${batch.length}`);
    return true;
  }

  /** Resolves to the response, or to null if none came. */
  async #post(batch) {
    const sentAtMs = Date.now();
    const events = batch.map(({ event }) => this.#dated(event));
    const body = new TextEncoder().encode(JSON.stringify({ sentAtMs, events }));
    const keepalive = this.#keepaliveBytes + body.length <= KEEPALIVE_BYTES;
    if (keepalive) this.#keepaliveBytes += body.length;
    try {
      const given = typeof this.#headers === "function" ? this.#headers() : this.#headers;
      const headers = new Headers(given);
      // With this type, a request to another origin needs no preflight.
      headers.set("Content-Type", "text/plain");
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      const options = { method: "POST", credentials: "include", headers, body, keepalive, signal };
      const response = await fetch(this.#url, options);
      await response.arrayBuffer(); // The browser counts a request until its answer has been read.
      if (response.ok && events.some(({ kind }) => kind === "feature")) {
        this.#slowestMs = Math.max(this.#slowestMs, Math.min(Date.now() - sentAtMs, TIMEOUT_MS));
      }
      return response;
    } catch {
      return null;
    } finally {
      if (keepalive) this.#keepaliveBytes -= body.length;
    }
  }

  /**
   * The server may have dated an exposure late by as long as its request took. Later actions are
   * dated late by as much, so that none seems to come before the exposure that led to it.
   */
  #dated(event) {
    if (event.kind === "feature") return event;
    return { ...event, creationDateMs: event.creationDateMs + this.#slowestMs };
  }

  /** The events keep their ids, so one that did arrive the first time still counts once. */
  #retryLater(batch, retryAfterSeconds) {
    this.#queue.push(...batch);
    this.#queue.sort((one, other) => one.event.creationDateMs - other.event.creationDateMs);
    const backoffMs = Math.min(BATCH_DELAY_MS * 2 ** this.#failures, LONGEST_BACKOFF_MS);
    this.#failures += 1;
    const jitter = 1 + Math.random() / 2;
    this.#flushAfter(Math.max(backoffMs * jitter, (retryAfterSeconds || 0) * 1000));
  }
}

function isHidden() {
  return globalThis.document?.visibilityState === "hidden";
}

function sizeOf(entries) {
  return entries.reduce((sum, { bytes }) => sum + bytes, 0);
}

/** crypto.randomUUID would be shorter, but pages that are not on HTTPS lack it. */
function newId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** Text that was cut in the middle of an emoji is not valid Unicode, and the server refuses it. */
function wellFormed(_key, value) {
  return typeof value === "string" && value.toWellFormed ? value.toWellFormed() : value;
}

function dropped(why) {
  console.warn(`aioopenfeature: not reported: ${why}`);
  return false;
}
