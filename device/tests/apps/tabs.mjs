// Runs a test's steps on the web package under Node, with a stand-in for a browser and its clock.
// Prints the reports that the page sent and those that are pending, at each call of `look`.

import { readFileSync } from "node:fs";

const { folder, policy, startMs, invitations, steps } = JSON.parse(readFileSync(0, "utf8"));
const { initSync } = await import(`${folder}/core.js`);
const { Device } = await import(`${folder}/index.js`);
initSync({ module: readFileSync(`${folder}/core_bg.wasm`) });

const [listeners, sent, seen] = [[], [], []];
const disk = { state: null, isFull: false };
let lastTransaction = Promise.resolve();

function transaction() {
  const [made, reading] = [{}, {}];
  let written;
  made.objectStore = () => ({ get: () => reading, put: (state) => (written = state) });
  made.commit = () => {};
  made.abort = () => (written = null);
  lastTransaction = lastTransaction.then(() => {
    reading.onsuccess({ target: { result: disk.state } });
    if (disk.isFull || !written) return made.onabort();
    disk.state = written;
    made.oncomplete();
  });
  return made;
}

function openDatabase() {
  const createObjectStore = () => ({ add: (state) => (disk.state = state) });
  const request = { result: { transaction, createObjectStore } };
  setImmediate(() => {
    if (!disk.state) request.onupgradeneeded();
    request.onsuccess();
  });
  return request;
}

globalThis.indexedDB = { open: openDatabase };
globalThis.document = { hidden: false, addEventListener() {} };
globalThis.addEventListener = (_, listener) => listeners.push(listener);

const hex = (report) => Buffer.from(report).toString("hex");
const on = (day) => (Date.now = () => startMs + (day + 0.5) * 86_400_000);
on(0);
const [page, other] = [await Device.open("tabs", policy), await Device.open("tabs", policy)];
const given = {
  page,
  other,
  disk,
  on,
  watch: () => page.sendWhenHidden("poll", (report) => (sent.push(hex(report)), "stored")),
  sync: (key) => page.sealSummaries("poll", Buffer.from(invitations[key], "hex")),
  hide: async () => {
    listeners.forEach((listener) => listener());
    await new Promise(setImmediate);
  },
  look: async () => seen.push([[...sent], (await page.pending("poll")).map(hex)]),
};
await new (async () => {}).constructor(...Object.keys(given), steps)(...Object.values(given));
process.stdout.write(JSON.stringify(seen), () => process.exit());
