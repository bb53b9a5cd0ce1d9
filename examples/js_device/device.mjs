// A relayed device (docs/protocol.md). Field numbers are those of proto/rrproto/v1.

import crypto from "node:crypto";

import { join, publicKey, seal } from "./hpke.mjs";
import { below, demand } from "./mechanisms.mjs";
import { Message, serialize } from "./protobuf.mjs";
import { readQuestion } from "./questions.mjs";

const [ASK_ONE, ASK_ALL] = [1, 2];
const MAX_INVITATION_BYTES = 65 * 2 ** 20;

function u32(value) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

/** SignedTask and OuterKey both hold the identity in field 2 and the signature in field 3. */
function verify(signed, message, pinned, subject) {
  const identity = signed.bytes(2);
  demand(pinned.includes(identity.toString("hex")), `${subject} has an identity that is not pinned`);
  const valid = crypto.verify(null, message, publicKey("Ed25519", identity), signed.bytes(3));
  demand(valid, `${subject} has a wrong signature`);
}

/** The state of a device that has never reported. */
export const firstState = () => ({ spent: 0, reports: {} });

export class Device {
  /**
   * `policy` ships with the app: analyzerIdentities and shufflerIdentities (lower-case hex),
   * maxLocalEpsilon and maxTotalEpsilon. `state` is plain JSON. Store it after each `seal`,
   * before the bytes leave the device, and give it back at the next start.
   */
  constructor(policy, state) {
    if (!state) console.warn("A Device without saved state can be made to report again and again.");
    this.policy = policy;
    this.state = state ?? firstState();
  }

  /** Turn an Invitation into a RelayedContribution. It throws for a task, never for an answer. */
  seal(name, invitationBytes, answers) {
    demand(invitationBytes.length <= MAX_INVITATION_BYTES, "the invitation is too large");
    const invitation = new Message(Buffer.from(invitationBytes));
    const round = invitation.message(2);
    const [taskId, number, outerKey] = [round.bytes(1), round.integer(2), round.message(4)];
    const task = this.#checkTask(name, invitation.message(1), taskId);
    demand(number < task.roundKeys.length, "the round has no key");
    const label = join(taskId, u32(number));
    const signedKey = join("rrproto/v1/outer-key", label, outerKey.bytes(1));
    verify(outerKey, signedKey, this.policy.shufflerIdentities, "the outer key");

    const place = label.toString("hex");
    if (!this.state.reports[place]) {
      const spent = this.state.spent + task.epsilon;
      demand(spent <= this.policy.maxTotalEpsilon, "the device's lifetime total is spent");
      const reports = plaintexts(task, answers).map((plaintext, subBatch) =>
        seal(task.roundKeys[number], join("rrproto/v1/report", label, u32(subBatch)), plaintext),
      );
      const relayed = seal(outerKey.bytes(1), join("rrproto/v1/outer", label), join(...reports));
      this.state.reports[place] = serialize(taskId, number, relayed).toString("base64");
      this.state.spent = spent;
    }
    return Buffer.from(this.state.reports[place], "base64");
  }

  #checkTask(name, signed, taskId) {
    const digest = crypto.createHash("sha256").update(signed.bytes(1)).digest();
    demand(digest.equals(taskId), "the round is another task's");
    verify(signed, join("rrproto/v1/task", taskId), this.policy.analyzerIdentities, "the task");

    const task = new Message(signed.bytes(1));
    const [ask, roundKeys, count] = [task.integer(4), task.list(8), task.list(3).length];
    demand(task.integer(1) === 1 && task.integer(7) === 1, "an unknown version or suite");
    demand(ask === ASK_ONE || ask === ASK_ALL, "an unknown ask");
    demand(count >= 1 && count <= 100, "too few or too many questions");
    demand(task.text(2) === name, "the task has another name");
    const distinct = new Set(roundKeys.map((key) => key.toString("hex"))).size === roundKeys.length;
    const sized = roundKeys.length <= 10_000 && roundKeys.every((key) => key.length === 32);
    demand(distinct && sized, "bad round keys");

    const questions = task.messages(3).map(readQuestion);
    const each = questions.map((question) => question.epsilon);
    const epsilon = ask === ASK_ONE ? Math.max(...each) : each.reduce((sum, one) => sum + one);
    demand(epsilon <= this.policy.maxLocalEpsilon, "the local epsilon is above the ceiling");
    return { questions, picks: ask === ASK_ONE && count > 1, epsilon, roundKeys };
  }
}

/** One plaintext for each sub-batch. */
function plaintexts({ questions, picks }, answers) {
  const width = Math.max(...questions.map((question) => question.width));
  const padded = (question) => Buffer.concat([question.randomize(answers)], width);
  if (!picks) return questions.map(padded);
  const pick = below(questions.length);
  return [join([pick], padded(questions[pick]))];
}
