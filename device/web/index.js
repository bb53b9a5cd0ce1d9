// rrproto's device library for browsers. It keeps the core's state in IndexedDB.

import init, { Core, Row } from "./core.js";
import { Drafts } from "./drafts.js";

const STATE = "state";
// No question has this name, so it makes every answer unreadable.
const UNREADABLE = [["", {}]];
// Stands for an item that has no spelling. No list has it.
const UNLISTED = "\0";
let loading;

export class Device {
  #core;
  #database;
  #senders = new Map();
  #invitations = new Map();
  #drafts = new Drafts();
  // Tells the other tabs that reporting was turned off.
  #channelName;

  static async open(databaseName, policy) {
    loading ??= init().catch((error) => {
      loading = undefined;
      throw error;
    });
    await loading;
    const device = new Device();
    device.#core = coreOf(policy);
    device.#channelName = `rrproto off ${databaseName}`;
    device.#database = await openDatabase(databaseName, device.#core.state());
    await device.#update((core) => core.open());
    return device;
  }

  async seal(name, invitation, answers) {
    const row = rowOf(entriesOf(answers) ?? Object.entries(answers));
    return outcomeOf(await this.#update((core) => core.seal(name, bytesOf(invitation), row)));
  }

  async record(name, event, { context, at, ...unknown } = {}) {
    for (const key of Object.keys(unknown)) throw new Error(`record has no option "${key}"`);
    // Now, since the app may change its lists before the transaction.
    const rows = [event, context].map((values) => rowOf(entriesOf(values) ?? UNREADABLE));
    const isMark = rows[0].is_empty();
    const atMs = at == null ? undefined : Number(at);
    await this.#update((core) => core.record(name, ...rows, atMs), isMark);
  }

  async sealSummaries(name, invitation) {
    const bytes = bytesOf(invitation).slice();
    const sealing = (core) => {
      const counts = core.seal_summaries(name, bytes);
      this.#invitations.set(name, bytes);
      return counts;
    };
    return outcomeOf(await this.#update(sealing, true));
  }

  sendWhenHidden(name, send) {
    if (!this.#senders.size) {
      new BroadcastChannel(this.#channelName).onmessage = () => this.#drafts.discard();
      addEventListener("pagehide", () => this.#hide());
      document.addEventListener("visibilitychange", () =>
        document.hidden ? this.#hide() : this.#update(() => {}, true),
      );
    }
    this.#senders.set(name, send);
    return this.#update((core) => core.check_pinned(name), true);
  }

  pending(name) {
    return this.#update((core) => core.pending(name));
  }

  forget(report) {
    return this.#update((core) => core.forget(bytesOf(report)));
  }

  knownTasks(name) {
    return this.#update((core) => core.known_tasks(name));
  }

  async setEnabled(enabled) {
    // Before, since this page may close or fail to write. After, for a draft made meanwhile.
    if (!enabled) this.#discardInAllTabs();
    await this.#update((core) => core.set_enabled(enabled), true);
    if (!enabled) this.#discardInAllTabs();
  }

  spentEpsilon() {
    return this.#update((core) => core.spent_epsilon());
  }

  #discardInAllTabs() {
    this.#drafts.discard();
    const channel = new BroadcastChannel(this.#channelName);
    channel.postMessage(null);
    channel.close();
  }

  // A page that is closing runs no more callbacks, so sending comes before storing.
  #hide() {
    for (const { name, report } of this.#drafts.release()) {
      const sent = (async () => this.#senders.get(name)(report))().catch(() => "retry");
      this.#update((core) => core.add_pending(name, report)).then(async () => {
        if (["stored", "closed"].includes(await sent)) await this.forget(report);
      });
    }
  }

  // Rule 25: one transaction reads, changes and writes the state, alone among all tabs, and the app
  // sees its result only once it is on disk. No event decides a call that `isTimed`.
  #update(change, isTimed = false) {
    return new Promise((resolve, reject) => {
      const transaction = this.#database.transaction(STATE, "readwrite", { durability: "strict" });
      const store = transaction.objectStore(STATE);
      const ends = { complete: [], abort: [() => reject(transaction.error)] };
      transaction.oncomplete = () => ends.complete.forEach((end) => end());
      transaction.onabort = () => ends.abort.forEach((end) => end());
      store.get(STATE).onsuccess = ({ target }) => {
        try {
          const core = this.#core;
          core.load(target.result ?? new Uint8Array(), Date.now());
          const result = change(core);
          const offered = [...this.#invitations].filter(([name]) => this.#senders.has(name));
          const starts = isTimed && offered.length && !document.hidden;
          this.#drafts.update(core, starts ? offered : [], isTimed, ends);
          ends.complete.push(() => resolve(result));
          store.put(core.state(), STATE);
          transaction.commit();
        } catch (error) {
          reject(error);
          transaction.abort();
        }
      };
    });
  }
}

function openDatabase(name, freshState) {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open(name, 1);
    request.onupgradeneeded = () => request.result.createObjectStore(STATE).add(freshState, STATE);
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      request.result.onversionchange = () => request.result.close();
      resolve(request.result);
    };
  });
}

function coreOf({
  analyzerIdentities = [],
  shufflerIdentities = [],
  pins = [],
  maxTotalEpsilon,
  perDays,
  maxLocalEpsilon,
  ...unknown
}) {
  // A misspelt limit must not leave a looser one in force.
  for (const key of Object.keys(unknown)) throw new Error(`a policy has no setting "${key}"`);
  if (perDays != null && perDays !== perDays >>> 0) {
    throw new Error("perDays must be a whole number of days");
  }
  return new Core(
    [analyzerIdentities].flat(),
    [shufflerIdentities].flat(),
    [pins].flat().map((pin) => (typeof pin === "string" ? pin : JSON.stringify(pin ?? null))),
    maxTotalEpsilon,
    perDays,
    maxLocalEpsilon,
  );
}

// Null for anything but a plain object, a Map or nothing. An Error or `true` has no entries, and
// would pass for a mark (rule 23).
function entriesOf(values) {
  if (values == null) return [];
  if (values instanceof Map) {
    return [...values].map(([name, value]) => [typeof name === "string" ? name : "", value]);
  }
  // Another frame has an Object.prototype of its own.
  const prototype = Object.getPrototypeOf(values);
  return prototype && Object.getPrototypeOf(prototype) ? null : Object.entries(values);
}

// Rule 4: no value is an error. A null keeps its name, so that it makes no mark of an event.
function rowOf(entries) {
  const isPlain = (value) => ["boolean", "number", "bigint", "string"].includes(typeof value);
  const row = new Row();
  for (const [name, value] of entries) {
    if (typeof value === "boolean") row.flag(name, value);
    else if (typeof value === "number") row.number(name, value);
    else if (isPlain(value)) row.text(name, String(value));
    else if (Array.isArray(value) || value instanceof Set) {
      const items = [...value].filter((item) => item != null);
      row.items(name, items.map((item) => (isPlain(item) ? String(item) : UNLISTED)));
    } else if (value == null) row.text(name, "");
    else row.other(name);
  }
  return row;
}

function bytesOf(buffer) {
  return new Uint8Array(buffer);
}

function outcomeOf([sealed, badAnswers, overCap, dropped, untimely, merged]) {
  return { sealed, badAnswers, overCap, dropped, untimely, merged };
}
