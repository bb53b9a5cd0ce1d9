// Plays many phones against examples/fastapi_backend. See README.md.
//
//   node phones.mjs BACKEND_URL ANALYZER_IDENTITY SHUFFLER_IDENTITY COUNT THEME [STATE_FOLDER]

import fs from "node:fs";

import { Device, firstState } from "./device.mjs";

const [backend, analyzer, shuffler, count, theme, folder = "deployment/phones"] = process.argv.slice(2);
const policy = {
  analyzerIdentities: [analyzer],
  shufflerIdentities: [shuffler],
  maxLocalEpsilon: 10,
  maxTotalEpsilon: 100,
};

async function call(path, user, options = {}) {
  const signal = AbortSignal.timeout(30_000);
  const response = await fetch(backend + path, { headers: { "X-User": user }, signal, ...options });
  if (!response.ok) throw new Error(`${path} answered ${response.status}`);
  return Buffer.from(await response.arrayBuffer());
}

fs.mkdirSync(folder, { recursive: true });
for (let phone = 0; phone < Number(count); phone++) {
  const user = `js-${theme}-${phone}`;
  const invitation = await call("/invitation", user);
  const file = `${folder}/${encodeURIComponent(user)}.json`;
  const state = fs.existsSync(file) ? JSON.parse(fs.readFileSync(file, "utf8")) : firstState();
  const device = new Device(policy, state);
  const body = device.seal("usage", invitation, { theme });
  fs.writeFileSync(file, JSON.stringify(device.state)); // before the bytes leave the phone
  await call("/relay", user, { method: "POST", body });
}
console.log(`${count} phones reported`);
