// The reports that a page sends when it is first hidden.
//
// A page that is closing cannot wait for IndexedDB. So while it is visible, the stored state is that
// of a device which has drawn and paid for the running round, and has forgotten the report. The
// report, and the state from before that draw, are only in this page's memory. Each change starts
// from the earlier state and draws anew. At most one of those draws ever leaves (rule 19).

export class Drafts {
  // { offer, unsealed, stored, drafts }, while the page may draw again.
  #held = null;
  // Drafts that it can no longer replace.
  #final = [];

  // Returns the state to change, given the one in the database.
  resume(stored) {
    const held = this.#held;
    if (held && isSame(held.stored, stored)) return held.unsealed;
    this.#finish(); // another tab has written, or the last transaction failed
    return stored;
  }

  // Draws in the core, and returns what to call once its state is on disk. With no `offer`, the
  // last one's invitations and time are used, so that no event decides which rounds get a report.
  redraw(core, offer) {
    const earlier = this.#held;
    offer ??= earlier?.offer;
    this.#held = null;
    if (core.is_disabled()) this.discard();
    if (!offer) return () => {};
    const unsealed = core.state();
    const drafts = offer.offered.flatMap(([name, invitation]) =>
      core.draft(name, invitation, offer.nowMs).map(([round, report]) => {
        // Rule 25: a report may leave only if its round's draw is on disk.
        const isPaid = earlier?.drafts.some((old) => old.round === round && old.isPaid);
        return { name, round, report, isPaid };
      }),
    );
    if (drafts.length) this.#held = { offer, unsealed, stored: core.state(), drafts };
    return () => drafts.forEach((draft) => (draft.isPaid = true));
  }

  // Returns the drafts to send. Their rounds get no other draw.
  release() {
    this.#finish();
    const paid = this.#final.filter((draft) => draft.isPaid);
    this.#final = this.#final.filter((draft) => !draft.isPaid);
    return paid;
  }

  discard() {
    [this.#held, this.#final] = [null, []];
  }

  #finish() {
    this.#final.push(...(this.#held?.drafts ?? []));
    this.#held = null;
  }
}

function isSame(one, other) {
  return one.length === other.length && one.every((byte, at) => byte === other[at]);
}
