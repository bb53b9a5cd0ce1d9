// Plays many phones against examples/fastapi_backend. See README.md.
//
//   node phones.mjs BACKEND_URL ANALYZER_IDENTITY SHUFFLER_IDENTITY COUNT THEME

import { Device } from "./device.mjs";

const [backend, analyzer, shuffler, count, theme] = process.argv.slice(2);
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

for (let phone = 0; phone < Number(count); phone++) {
  const user = `js-${theme}-${phone}`;
  const invitation = await call("/invitation", user);
  const body = new Device(policy).seal("usage", invitation, { theme });
  await call("/relay", user, { method: "POST", body });
}
console.log(`${count} phones reported`);
