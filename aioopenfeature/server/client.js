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
// The server counts on no request taking longer than this.
const TIMEOUT_MS = 10_000;
// The server dates no event further back than this.
const MAX_AGE_MS = 300_000;
const LONGEST_BACKOFF_MS = 60_000;
// This stands for the status of a request that failed or timed out.
const NO_ANSWER = 0;

/**
 * Make a provider report to the server at `collectorUrl`, and return that provider.
 *
 * It gains `flush()`, which sends what is queued and resolves to whether nothing is left.
 * Cookies are always sent. `headers` is for a token: an object, or a function that gives one.
 */
export function reporting(provider, collectorUrl, { headers = {} } = {}) {
  if (typeof collectorUrl !== "string" && !(collectorUrl instanceof URL)) {
    throw new TypeError('reporting needs the collector\'s URL, such as "/flags/v1/data/collector"');
  }
  const outbox = new Outbox(collectorUrl, headers);

  const exposureHook = {
    after({ flagKey, context }, { flagMetadata }) {
      // The server's stamp names the user and the answer, so an equal one is a repeat.
      const exposure = flagMetadata?.exposure;
      if (!exposure || outbox.lastStampOf(flagKey) === exposure) return;
      outbox.add({ kind: "feature", key: flagKey, exposure, evaluationContext: context });
    },
  };

  globalThis.document?.addEventListener("visibilitychange", () => {
    if (isHidden()) outbox.flushBeforeLeaving();
  });
  globalThis.addEventListener?.("pagehide", () => outbox.flushBeforeLeaving());

  const closeProvider = provider.onClose?.bind(provider);
  return Object.assign(provider, {
    hooks: [...(provider.hooks ?? []), exposureHook],
    track(key, evaluationContext, trackingEventDetails) {
      outbox.add({ kind: "tracking", key, evaluationContext, trackingEventDetails });
    },
    flush: () => outbox.flush(),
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
  /** The entry of each flag's last exposure. Its `transitMs` is how long its request may take. */
  #lastExposures = new Map();
  /** When the latest action happened, of those that the server has taken. */
  #lastTakenActionMs = -Infinity;

  constructor(url, headers) {
    this.#url = url;
    this.#headers = headers;
  }

  lastStampOf(flagKey) {
    return this.#lastExposures.get(flagKey)?.event.exposure;
  }

  /** Queue a copy of an event. This never throws. */
  add(fields) {
    let text;
    try {
      const event = { ...fields, eventId: newId(), creationDateMs: now() };
      text = JSON.stringify(event, wellFormed);
    } catch {
      return dropped(`"${fields.key}" cannot be written as JSON`);
    }
    const bytes = new TextEncoder().encode(text).length;
    if (bytes > EVENT_BYTES) return dropped(`"${fields.key}" is over ${EVENT_BYTES} bytes`);
    if (this.#queue.length >= QUEUE_EVENTS) return dropped(`"${fields.key}" met a full queue`);
    const entry = { event: JSON.parse(text), bytes, transitMs: 0 };
    this.#queue.push(entry);
    if (isExposure(entry)) this.#lastExposures.set(fields.key, entry);

    // A hidden page may never run a timer again, and a closing one can send only so much.
    const isUrgent = isHidden() || sizeOf(this.#queue) >= BATCH_BYTES;
    if (isUrgent && this.#failures === 0) {
      queueMicrotask(() => this.flush());
    } else if (this.#timer === null) {
      this.#flushAfter(BATCH_DELAY_MS);
    }
  }

  /** This may be the page's last chance, so what it tracks next does not wait for a retry. */
  flushBeforeLeaving() {
    this.#failures = 0;
    this.flush();
  }

  /** Start to send everything, and resolve to whether nothing is left to try again. */
  async flush() {
    clearTimeout(this.#timer);
    this.#timer = null;
    this.#dropLateExposures();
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

  /** Resolves to false if any of the batch went back into the queue. */
  async #send(batch) {
    const { status, retryAfterSeconds, receipt } = await this.#post(batch);
    if (status === NO_ANSWER || status === 408 || status === 429 || status >= 500) {
      this.#retryLater(batch, retryAfterSeconds);
      return false;
    }
    if (status === 200 && receipt) return this.#settle(batch, receipt);
    this.#failures = 0;
    if ((status === 400 || status === 413) && batch.length > 1) {
      // One bad event, or a low limit, must not cost the others.
      const half = Math.ceil(batch.length / 2);
      const isFirstSettled = await this.#send(batch.slice(0, half));
      const isSecondSettled = await this.#send(batch.slice(half));
      return isFirstSettled && isSecondSettled;
    }
    // After a 401, a later try could only credit the events to whoever signs in next.
    const why = receipt?.errorDetails ?? "that is not the collector's answer";
    dropped(`a batch of ${batch.length} got ${status} from ${this.#url}: ${why}`);
    return true;
  }

  /** While its provider is down, the server takes the actions and asks for the exposures again. */
  #settle(batch, { refused, message, retry = [] }) {
    for (const { event } of batch.filter((entry) => !isExposure(entry))) {
      this.#lastTakenActionMs = Math.max(this.#lastTakenActionMs, event.creationDateMs);
    }
    // A stale exposure is nobody's mistake: every edit of a flag causes some.
    if (refused?.invalid || refused?.unlisted) dropped(`${JSON.stringify(refused)}: ${message}`);
    if (retry.length > 0) {
      this.#retryLater(retry.map((index) => batch[index]));
      return false;
    }
    this.#failures = 0;
    return true;
  }

  async #post(batch) {
    const sentAtMs = now();
    const events = batch.map((entry) => this.#dated(entry));
    const body = new TextEncoder().encode(JSON.stringify({ sentAtMs, events }));
    const keepalive = this.#keepaliveBytes + body.length <= KEEPALIVE_BYTES;
    if (keepalive) this.#keepaliveBytes += body.length;
    for (const entry of batch) entry.transitMs = TIMEOUT_MS;
    try {
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      const given = typeof this.#headers === "function" ? await this.#headers() : this.#headers;
      const headers = new Headers(given);
      // With this type, a request to another origin needs no preflight.
      headers.set("Content-Type", "text/plain");
      const options = { method: "POST", credentials: "include", headers, body, keepalive, signal };
      const response = await fetch(this.#url, options);
      return {
        status: response.status,
        retryAfterSeconds: Number(response.headers.get("Retry-After")),
        receipt: jsonOrNull(await response.text()),
      };
    } catch {
      return { status: NO_ANSWER };
    } finally {
      if (keepalive) this.#keepaliveBytes -= body.length;
      for (const entry of batch) entry.transitMs = Math.min(now() - sentAtMs, TIMEOUT_MS);
    }
  }

  /**
   * The server may date an event late by as long as its request takes. So when an exposure and a
   * later action travel apart, whichever leaves last allows for that, and their order holds.
   */
  #dated(entry) {
    const { event } = entry;
    if (this.#isOvertaken(entry)) {
      return { ...event, creationDateMs: event.creationDateMs - TIMEOUT_MS };
    }
    if (isExposure(entry)) return event;
    let notBeforeMs = event.creationDateMs;
    for (const { event: exposure, transitMs } of this.#lastExposures.values()) {
      if (exposure.creationDateMs <= event.creationDateMs) {
        notBeforeMs = Math.max(notBeforeMs, exposure.creationDateMs + transitMs);
      }
    }
    return notBeforeMs > event.creationDateMs ? { ...event, notBeforeMs } : event;
  }

  /** Whether this is an exposure, and the server has already taken an action that followed it. */
  #isOvertaken(entry) {
    return isExposure(entry) && entry.event.creationDateMs <= this.#lastTakenActionMs;
  }

  /** Drop the exposures that the server could now date only after their actions. */
  #dropLateExposures() {
    const oldestMs = now() - MAX_AGE_MS + TIMEOUT_MS;
    const isLate = (entry) => this.#isOvertaken(entry) && entry.event.creationDateMs < oldestMs;
    for (const { event } of this.#queue.filter(isLate)) {
      dropped(`the exposure to "${event.key}" waited too long`);
      this.#lastExposures.delete(event.key); // Its next evaluation is then reported.
    }
    this.#queue = this.#queue.filter((entry) => !isLate(entry));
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

/** Unlike Date.now, this does not jump when somebody sets the clock while the page is open. */
function now() {
  return Math.floor(performance.timeOrigin + performance.now());
}

function isExposure({ event }) {
  return event.kind === "feature";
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

function jsonOrNull(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

function dropped(why) {
  console.warn(`aioopenfeature: not reported: ${why}`);
}
