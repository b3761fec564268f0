// The open study: its banner, draft, copy and print.
const FIELD = /\[[^[\]]*\]/g;
const editor = byId("draft");
const parsed = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
let opened = null; // the Edit of the study in view
let opening = 0; // counts the studies asked for, so that a late answer is dropped
let tried = []; // the studies of the service's last upload

async function fetchStudy(row) {
  if (MODE === "review") return callForJson(`studies/${row.key}`);
  if (MODE === "service") return { ...row, ...tried[row.index] };
  if (!byId(`study-${row.index + 1}`)) await parsed; // a large file is still being read
  return { ...row, ...JSON.parse(byId(`study-${row.index}`).textContent) };
}

// The last study leaves the screen at once: its film must never stand under another's id.
async function openStudy(row) {
  const turn = ++opening;
  opened?.save();
  opened = null;
  raise("study");
  document.body.classList.toggle("reading", Boolean(row));
  byId("study").hidden = !row;
  byId("study").ariaBusy = true;
  if (!row) return;
  showBanner(row);
  let study;
  try {
    const pending = unsaved.get(row.key);
    study = await fetchStudy(row);
    if (turn !== opening) return;
    opened = Object.assign(pending ?? new Edit(study), { study });
  } catch (error) {
    return turn === opening && raise("study", error.message);
  }
  byId("study").ariaBusy = false;
  evidence.only = null;
  showStudy(study);
  if (MODE === "review") prefetch(study, turn).catch(() => {}); // whoever opens that film is told what is wrong
}

async function prefetch(study, turn) {
  await Promise.all(viewer.panes.map((pane) => pane.loaded));
  const row = neighbour(1),
    next = row && turn === opening && (await fetchStudy(row));
  for (const [owner, film] of [
    [next, next?.films?.[0]],
    [study, study.films[1]],
    [next, viewer.paired && next?.films?.[1]],
  ]) {
    if (turn === opening && film && !film.problem)
      (await fullFilm(owner, film)).atLeast(byId("panes").clientWidth * devicePixelRatio);
  }
}

function showBanner(row) {
  fill(byId("patient"), make("bdi", {}, nameOf(row)));
  fill(
    byId("identity"),
    [...visitOf(row), row.person, row.issuer].map((part) => part && make("bdi", {}, part)),
  );
}

const limitsOf = (study) =>
  [
    !wasRead(study) && `${study.reason} This is not a normal result.`,
    study.notShown && `Not shown: ${study.notShown.join(", ")}.`,
    ...(study.flags ?? []),
  ].filter(Boolean);
const unassessedOf = (study) => wasRead(study) && study.notAssessed && `Not assessed: ${study.notAssessed.join(", ")}.`;

function showStudy(study) {
  showBanner(study);
  fill(
    byId("verdict"),
    make("p.line", {}, badge(study.group), priorityOf(study)),
    limitsOf(study).map((limit) => make("p.note", {}, limit)),
    unassessedOf(study) && make("p.dim", {}, unassessedOf(study)),
  );
  editor.placeholder = wasRead(study) ? "" : "The machine wrote no draft.";
  editor.value = opened.words; // also ends the undo history of the study before
  fill(byId("copied"));
  showFindings(study, opened);
  const facts = [
    ["Study", study.study],
    ["Model", study.model],
    ...study.films.map((film, index) => [`Film ${index + 1}`, film.path]),
    ...(study.duplicates ?? []).map((path) => ["Duplicate", path]),
    ...Object.entries(study.chain ?? {}).map(([question, answer]) => [capital(question), answer]),
    ...(study.keywords ? [["Keywords, which are not findings", study.keywords.join(", ")]] : []),
  ];
  fill(
    byId("about"),
    folded(
      "Files, model and chain of answers",
      make(
        "dl",
        {},
        facts.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]),
      ),
    ),
  );
  showEdit(opened);
  showFilms(study);
  byId("reading").scrollTop = byId("study").scrollTop = 0;
}

function showEdit(edit) {
  if (edit !== opened) return;
  if (editor.value !== edit.words) editor.value = edit.words;
  fitEditor();
  fill(byId("saved"), edit.status);
  byId("field").hidden = !edit.words.match(FIELD);
  const state = [
    edit.study.key,
    edit.study.revision,
    edit.stale,
    edit.conflict?.current?.number,
    Boolean(edit.conflict),
    edit.text === null,
  ].join();
  if (byId("changes").dataset.state !== state) {
    // not on each key: that would close what the reader has unfolded
    byId("changes").dataset.state = state;
    fill(byId("changes"), changesOf(edit));
    const restore = () => confirm("Discard your wording of this draft?") && edit.change({ text: null });
    fill(
      byId("original"),
      edit.text !== null &&
        edit.study.draft &&
        folded("The machine's draft", make("pre", {}, edit.study.draft), button("Restore it", restore)),
    );
  }
  showDecisions(edit);
}

function fitEditor() {
  byId("writing").style.minHeight = `${byId("writing").offsetHeight}px`; // or the column would scroll meanwhile
  editor.style.height = "0";
  editor.style.height = `${editor.scrollHeight + 2}px`;
  byId("writing").style.minHeight = "";
}

function selectField(step) {
  const fields = [...editor.value.matchAll(FIELD)],
    editing = document.activeElement === editor;
  const from = editing || editor.selectionStart < editor.selectionEnd;
  const field =
    step > 0
      ? (fields.find((match) => from && match.index >= editor.selectionEnd) ?? fields[0])
      : (fields.findLast((match) => from && match.index < editor.selectionStart) ?? fields.at(-1));
  editor.focus();
  if (field) editor.setSelectionRange(field.index, field.index + field[0].length);
}

// What leaves the page: the head says whose it is and what it is, wherever the body is pasted or printed.
function excerpt(edit) {
  const { study } = edit;
  const identity = {
    Patient: study.patient ?? "no id",
    Issuer: study.issuer,
    Accession: study.accession ?? "none",
    Date: dated(study.date),
    Study: !(study.patient && study.accession) && study.study,
  };
  return {
    identity: Object.entries(identity)
      .filter(([, value]) => value)
      .map(([name, value]) => `${name}: ${value}`),
    body: [
      edit.words,
      [
        wasRead(study) ? `Machine triage: ${study.group}.` : `NOT READ by the machine (${study.group}).`,
        ...limitsOf(study),
        unassessedOf(study),
        ...decisionsOf(edit.findings),
        edit.text !== null && "Edited by a reader, and not signed.",
        edit.stale && "The machine's draft has changed since this correction was made.",
      ]
        .filter(Boolean)
        .join("\n"),
    ]
      .filter(Boolean)
      .join("\n\n"),
  };
}

let copying = false;
byId("copy").onclick = () => {
  // navigator.clipboard is missing where the service has no TLS
  copying = true;
  fill(byId("copied"), document.execCommand("copy") ? "Copied" : "The browser did not allow it.");
  copying = false;
};
addEventListener("copy", (event) => {
  const whole =
    event.target === editor &&
    editor.value.slice(editor.selectionStart, editor.selectionEnd).trim() === editor.value.trim();
  if (!opened || !(copying || whole)) return;
  const { identity, body } = excerpt(opened);
  event.clipboardData.setData("text/plain", `${NOTICE}\n${identity.join("\n")}\n\n${body}\n`);
  event.preventDefault();
});

// A table's head is printed again on every sheet.
addEventListener("beforeprint", () => {
  const part = (tag, ...children) => make(tag, {}, make("tr", {}, make("td", {}, ...children)));
  if (!opened) return fill(byId("sheet"), part("tbody", "Open a study to print it."));
  const { identity, body } = excerpt(opened);
  const films = viewer.panes
    .filter((pane) => pane.picture)
    .map((pane) => {
      const picture = pane.picture.atLeast(900);
      return make(
        "figure",
        {},
        picture.shaded(pane.table(), 0, 0, picture.columns, picture.rows),
        make("figcaption", {}, `Film ${filmLabel(pane.film, pane.index)}. Not for diagnosis.`),
      );
    });
  fill(
    byId("sheet"),
    part(
      "thead",
      make("b", {}, NOTICE),
      make(
        "p",
        {},
        identity.map((line) => make("bdi", {}, line)),
      ),
    ),
    part("tbody", make("pre", {}, body), make("div", {}, films)),
  );
});
byId("print").onclick = () => print();
byId("field").onclick = () => selectField(1);
byId("close").onclick = () => closeStudy();
editor.oninput = () => opened.write(editor.value);
addEventListener("resize", fitEditor);

function closeStudy() {
  const link = markRow();
  go({ study: "" });
  link?.focus();
}
