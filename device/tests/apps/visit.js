// One visit to a page, which ends by leaving for the next visitor's.

import { Device } from "./rrproto/index.js";
import visits from "./visits.json" with { type: "json" };

const query = new URLSearchParams(location.search);
const { analyzer, shuffler, sealed, step = 0 } = Object.fromEntries(query);
const call = (path, body) => fetch(path, { method: "POST", body, keepalive: true });
// Visitors 0 to 5 crash. Visitors 6 to 11 come back, and crash only then.
const number = step < 12 ? step : step - 6;
const send = async (task, report) => (await call(`report/${task}?user=v${number}`, report)).text();

try {
  const shipped = { analyzerIdentities: [analyzer], shufflerIdentities: [shuffler], pins: [visits] };
  const device = await Device.open(`visitor${number}`, { ...shipped, maxTotalEpsilon: 320 });
  await device.sendWhenHidden("visits", (report) => send("visits", report));
  await device.sealSummaries("visits", await (await call("invitation/visits")).arrayBuffer());
  if ((await device.pending("visits")).length && step < 12) throw new Error("a draft is pending");
  if (step < 6 || step >= 12) await device.record("visits", { crashed: true }, { at: new Date() });
  query.set("step", Number(step) + 1);
  if (step < 17) location.replace(`visit?${query}`);
  else await call("done/web", sealed);
} catch (error) {
  await call("done/web", `${error.stack ?? error}`);
}
