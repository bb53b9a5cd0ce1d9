// rrproto's device library for browsers. It keeps the core's state in IndexedDB.

import init, { Core, Row } from "./core.js";

const STATE = "state";
let loading;

export class Device {
  #core;
  #database;

  static async open(databaseName, policy) {
    loading ??= init().catch((error) => {
      loading = undefined;
      throw error;
    });
    await loading;
    const device = new Device();
    device.#core = coreOf(policy);
    device.#database = await openDatabase(databaseName, device.#core.state());
    await device.spentEpsilon(); // refuses a damaged state now
    return device;
  }

  async seal(name, invitation, answers) {
    const row = rowOf(answers);
    return outcomeOf(await this.#update((core) => core.seal(name, bytesOf(invitation), row)));
  }

  record(name, event) {
    const row = rowOf(event); // now, since the app may change its lists before the transaction
    return this.#update((core) => core.record(name, row));
  }

  async sealSummaries(name, invitation) {
    return outcomeOf(await this.#update((core) => core.seal_summaries(name, bytesOf(invitation))));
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

  setEnabled(enabled) {
    return this.#update((core) => core.set_enabled(enabled));
  }

  spentEpsilon() {
    return this.#update((core) => core.spent_epsilon());
  }

  // Rule 25: one transaction reads, changes and writes the state, alone among all tabs, and the app
  // sees its result only once it is on disk.
  #update(change) {
    return new Promise((resolve, reject) => {
      const transaction = this.#database.transaction(STATE, "readwrite", { durability: "strict" });
      const store = transaction.objectStore(STATE);
      transaction.onabort = () => reject(transaction.error);
      store.get(STATE).onsuccess = ({ target }) => {
        try {
          this.#core.load(target.result ?? new Uint8Array(), Date.now());
          const result = change(this.#core);
          store.put(this.#core.state(), STATE);
          transaction.oncomplete = () => resolve(result);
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

// Rule 4: no value is an error. One of any other type is "no answer".
function rowOf(answers) {
  const isPlain = (value) => ["boolean", "number", "bigint", "string"].includes(typeof value);
  const row = new Row();
  for (const [name, value] of Object.entries(answers ?? {})) {
    if (typeof value === "boolean") row.flag(name, value);
    else if (typeof value === "number") row.number(name, value);
    else if (isPlain(value)) row.text(name, String(value));
    else if (Array.isArray(value) || value instanceof Set) {
      row.items(name, [...value].filter(isPlain).map(String));
    }
  }
  return row;
}

function bytesOf(buffer) {
  return new Uint8Array(buffer);
}

function outcomeOf([sealed, badAnswers, overCap, dropped, untimely]) {
  return { sealed, badAnswers, overCap, dropped, untimely };
}
