// A reader's work on one study. It stays in this window until the server has it, whichever study is open.
const PAUSE = 400,
  RETRY = 3000; // milliseconds
const unsaved = new Map(); // key -> Edit

class Edit {
  constructor(study) {
    this.study = study;
    this.storable = MODE === "review" && !study.damaged;
    this.adopt(study.correction);
  }

  adopt(correction) {
    Object.assign(this, {
      number: correction?.number ?? 0,
      text: correction?.text ?? null,
      findings: { ...correction?.findings },
    });
    Object.assign(this, { saved: correction?.saved, conflict: null, problem: null });
    this.basis = this.empty ? this.study.basis : correction.basis;
  }

  get empty() {
    return this.text === null && !Object.keys(this.findings).length;
  }

  get stale() {
    return this.storable && !this.empty && JSON.stringify(this.basis) !== JSON.stringify(this.study.basis);
  }

  get words() {
    return this.text ?? this.study.draft ?? "";
  }

  get status() {
    if (!this.storable)
      return this.empty ? "" : `Edited, and not saved${MODE === "file" ? ": only tksg review saves" : ""}`;
    if (this.conflict || this.problem) return "Not saved";
    return unsaved.has(this.study.key) ? "Saving" : this.empty ? "" : `Saved ${dated(this.saved)}, not signed`;
  }

  write(text) {
    this.change({ text: text === (this.study.draft ?? "") ? null : text });
  }

  // The same decision again takes it back.
  decide(name, decision) {
    const { [name]: before, ...others } = this.findings;
    this.change({ findings: before === decision ? others : { ...others, [name]: decision } });
  }

  // What the machine left open stays undecided.
  agree() {
    const agreed = Object.entries(this.study.findings).filter(
      ([, finding]) => asserted(finding) || finding.state === "absent",
    );
    this.change({
      findings: {
        ...Object.fromEntries(agreed.map(([name, finding]) => [name, asserted(finding) ? "present" : "absent"])),
        ...this.findings,
      },
    });
  }

  change(changes) {
    Object.assign(this, changes, { dirty: true });
    if (this.empty) this.basis = this.study.basis;
    if (this.empty && !this.storable) unsaved.delete(this.study.key);
    else unsaved.set(this.study.key, this);
    this.later(PAUSE);
    showEdit(this);
  }

  later(milliseconds) {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.save(), milliseconds);
  }

  async save() {
    if (!this.storable || !this.dirty || this.saving || this.conflict) return;
    const { number: replaces, basis, findings } = this,
      text = this.text?.toWellFormed() ?? null;
    Object.assign(this, { saving: true, dirty: false });
    try {
      const body = JSON.stringify({ replaces, basis, text, findings });
      const { number, saved } = await callForJson(`studies/${this.study.key}/correction`, { method: "PUT", body });
      Object.assign(this, { number, saved, problem: null });
    } catch (error) {
      Object.assign(this, {
        dirty: true,
        problem: error.message,
        conflict: error.body && "current" in error.body ? error.body : null,
      });
    }
    this.saving = false;
    if (this.dirty) this.later(this.problem ? RETRY : 0);
    this.settle();
  }

  resolve(keepMine) {
    if (keepMine) this.change({ number: this.conflict.current?.number ?? 0, conflict: null, problem: null });
    else {
      this.adopt(this.conflict.current);
      this.dirty = false;
    }
    this.settle();
  }

  settle() {
    const { key } = this.study;
    if (!this.dirty) {
      unsaved.delete(key);
      setMark(key, this.empty ? null : this.stale ? "draft changed" : "corrected");
    }
    if (this.problem)
      raise(
        key,
        make("a", { href: addressOf({ study: key }) }, nameOf(this.study)),
        `: the correction is not saved. ${this.problem}`,
      );
    else raise(key);
    showEdit(this);
  }
}

function decisionsOf(findings) {
  const having = (decision) =>
    Object.keys(findings).filter((name) => findings[name] === decision && name !== NO_FINDING);
  return [
    ...["present", "absent"]
      .filter((decision) => having(decision).length)
      .map((decision) => `Marked ${decision} by a reader: ${having(decision).join(", ")}.`),
    ...(findings[NO_FINDING]
      ? [`Marked ${findings[NO_FINDING] === "present" ? "normal" : "not normal"} by a reader.`]
      : []),
  ];
}

// What the reader must settle: another window's correction, or a new draft under theirs.
function changesOf(edit) {
  const { study, basis } = edit;
  if (study.damaged) return make("p.warning", {}, study.damaged);
  if (edit.conflict) {
    const theirs = edit.conflict.current;
    return make(
      "div.warning",
      {},
      make("p", {}, "Another window has changed this correction. Yours is not saved. The other has:"),
      make("pre", {}, [theirs?.text ?? "The machine's draft.", ...decisionsOf(theirs?.findings ?? {})].join("\n")),
      button("Keep mine", () => edit.resolve(true)),
      " ",
      button("Take the other", () => edit.resolve(false)),
    );
  }
  if (!edit.stale) return null;
  const restart = () => confirm("Discard your correction of this study?") && edit.change({ text: null, findings: {} });
  return make(
    "div.warning",
    {},
    make("p", {}, "The machine's draft has changed since this correction was made."),
    basis.patient_id !== study.basis.patient_id &&
      make("p", {}, make("b", {}, `The correction was for another patient id: ${basis.patient_id || "none"}.`)),
    make("p", {}, "It now reads:"),
    make("pre", {}, study.draft ?? "No draft."),
    folded("It read before", make("pre", {}, basis.draft)),
    button("Keep my correction", () => edit.change({ basis: study.basis })),
    " ",
    button("Start from the new draft", restart),
  );
}

addEventListener("beforeunload", (event) => {
  for (const edit of unsaved.values()) edit.save();
  if (unsaved.size) event.preventDefault();
});
