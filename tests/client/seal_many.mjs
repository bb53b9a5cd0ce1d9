// Reads {policy, jobs: [{name, invitation, answers: [...]}]} and prints each job's bytes or error.

import { readFileSync } from "node:fs";

import { Device, firstState } from "../../examples/js_device/device.mjs";

const { policy, jobs } = JSON.parse(readFileSync(0, "utf8"));
const fresh = () => new Device(policy, firstState());
const outcomes = jobs.map(({ name, invitation, answers, oneDevice }) => {
  const shared = oneDevice && fresh();
  try {
    const bytes = Buffer.from(invitation, "hex");
    return answers.map((row) => (shared || fresh()).seal(name, bytes, row).toString("hex"));
  } catch (error) {
    return error.message;
  }
});
console.log(JSON.stringify(outcomes));
