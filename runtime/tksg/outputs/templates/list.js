// The list: search, filters, counts and one page of rows.
const PAGE = 100;
const FILTERS = ["q", "group", "finding", "mark", "drafts"];
const list = { rows: [], byKey: new Map(), found: [], marks: {}, unassessed: {}, nouns: {}, start: 0 };

// " like this", so that `includes(" " + term)` matches only where a word begins: "normal" is not in "abnormal".
const words = (text) =>
  ` ${text
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]+/gu, " ")
    .trim()}`;
const findingWords = (name) => `${name} ${list.nouns[name] ?? ""}`;
const idsOf = (row) =>
  (row.ids ??= [row.patient, row.accession, row.study].filter(Boolean).map((id) => id.toLowerCase()));
const draftWords = (row) => (row.draftWords ??= words(row.draft ?? ""));
const rowWords = (row) =>
  (row.words ??= words(
    [
      groupName(row.group),
      row.issuer,
      row.date?.slice(0, 10),
      dated(row.date).split(",")[0],
      row.reason,
      Object.entries(row.found ?? {}).map(([name, state]) => `${state} ${findingWords(name)}`),
    ].join(" "),
  ));

function setListing(listing) {
  Object.assign(list, listing, {
    byKey: new Map(listing.rows.map((row, index) => [row.key, Object.assign(row, { index })])),
  });
  const findings = new Map();
  for (const name of list.rows.flatMap((row) => Object.keys(row.found ?? {})))
    findings.set(name, (findings.get(name) ?? 0) + 1);
  const never = Object.keys(list.unassessed).filter((name) => list.unassessed[name]);
  fill(
    byId("filters").finding,
    new Option("Any finding", ""),
    [...findings].sort().map(([name, count]) => new Option(`${name} (${count})`, name)),
    never.map((name) => Object.assign(new Option(`${name} (not assessed)`, name), { disabled: true })),
  );
  const groups = list.groups.filter((group) => list.rows.some((row) => row.group === group));
  fill(
    byId("groups"),
    ["", ...groups].map((value) =>
      make(
        "label",
        {},
        make("input", { type: "radio", name: "group", value }),
        ` ${value ? groupName(value) : "All"} `,
        make("b", {}),
      ),
    ),
  );
  fill(
    byId("rest"),
    never.length && make("p.inset.dim", {}, `Not assessed in any study: ${never.join(", ")}.`),
    list.skippedCount &&
      folded(
        `${counted(list.skippedCount, "file")} in no study`,
        make(
          "ul",
          {},
          list.skipped.map(([path, reason]) => make("li", {}, make("bdi", {}, path), `: ${reason}`)),
        ),
        list.skippedCount > list.skipped.length && make("p", {}, "skipped.jsonl lists them all."),
      ),
  );
  byId("list").hidden = false;
  setTimeout(() => list.rows.forEach((row) => idsOf(row) && rowWords(row)), 300); // ready before the first search
}

// A whole id finds that id alone. A part of one is a last resort, and is called so.
function matcher(term, inDrafts, hints) {
  const start = words(term),
    numbered = /\d/.test(term);
  const exact = (row) => idsOf(row).includes(term);
  const worded = (row) =>
    start !== " " && (rowWords(row).includes(start) || (inDrafts && draftWords(row).includes(start)));
  const partial = (row) => idsOf(row).some((id) => id.includes(term) && (numbered || words(id).includes(start)));
  for (const [name, always] of Object.entries(list.unassessed)) {
    if (term.length > 2 && words(findingWords(name)).includes(start)) {
      hints.add(
        `${name} is not assessed in ${always ? "any study" : "some studies"}, so the list cannot show who has it.`,
      );
    }
  }
  if (list.rows.some(exact)) return numbered ? exact : (row) => exact(row) || worded(row);
  if (list.rows.some(worded)) {
    if (/^\d+$/.test(term)) hints.add(`No id is exactly “${term}”. These match by their date or text.`);
    return worded;
  }
  if (list.rows.some(partial)) hints.add(`No id is exactly “${term}”. These only contain it.`);
  return partial;
}

function applyFilters(place) {
  const form = byId("filters"),
    hints = new Set();
  for (const name of ["q", "finding", "mark"])
    if (form[name].value !== (place[name] ?? "")) form[name].value = place[name] ?? "";
  form.drafts.checked = Boolean(place.drafts);
  const query = (place.q ?? "").trim().toLowerCase();
  const terms =
    query.includes(" ") && !list.rows.some((row) => idsOf(row).includes(query)) ? query.split(/\s+/) : [query];
  const tests = terms.filter(Boolean).map((term) => matcher(term, place.drafts, hints));
  const searched = list.rows.filter((row) => tests.every((test) => test(row)));
  const narrowed = searched.filter(
    (row) =>
      (!place.finding || row.found?.[place.finding]) && (!place.mark || (list.marks[row.key] ?? "none") === place.mark),
  );
  list.found = narrowed.filter((row) => !place.group || row.group === place.group);
  list.start = 0;
  for (const { firstChild: radio, lastChild: count } of byId("groups").children) {
    radio.checked = radio.value === (place.group ?? "");
    count.textContent = narrowed.filter((row) => !radio.value || row.group === radio.value).length.toLocaleString("en");
  }
  const hidden = query || !list.found.length ? searched.length - list.found.length : 0;
  if (!searched.length && !hints.size) {
    const why = "A finding is found only if the model assesses it, and calls it present or possible.";
    hints.add(query ? `No study matches “${place.q.trim()}”. ${why}` : "There is no study.");
  }
  fill(
    byId("hints"),
    [...hints].map((hint) => make("p.warning", {}, hint)),
    hidden &&
      make(
        "p.warning",
        {},
        `The filters hide ${counted(hidden, "matching study", "matching studies")}. `,
        button("Clear the filters", () => go({ group: "", finding: "", mark: "" })),
      ),
  );
}

function rowElement(row) {
  const found = Object.entries(row.found ?? {}).map(([name, state]) =>
    state === "possible" ? `possible ${name}` : name,
  );
  const link = make(
    "a",
    { href: addressOf({ ...place, study: row.key }), tabIndex: -1, id: `row-${row.key}` },
    make(
      "span.line",
      {},
      make("bdi.id", {}, row.patient ?? row.study),
      make("span", {}, priorityOf(row), " ", badge(row.group)),
    ),
    make("span.dim", {}, visitOf(row).join(" · ")),
    row.issuer && list.issuers > 1 && make("bdi.dim", {}, row.issuer),
    make("span", {}, row.reason ?? found.join(", ")),
    row.open && make("span.dim", {}, `In doubt: ${row.open.join(", ")}`),
    row.notShown && make("span.note", {}, `Not shown: ${row.notShown.join(", ")}`),
    row.unused && make("span.note", {}, `${counted(row.unused, "film")} not used`),
    make("span.mark", {}, capital(list.marks[row.key] ?? "")),
  );
  return make("li", {}, link);
}

function showRows() {
  const shown = list.found.slice(list.start, list.start + PAGE),
    total = list.found.length;
  list.issuers ??= new Set(list.rows.map((row) => row.issuer).filter(Boolean)).size; // two may give out one id
  fill(byId("rows"), shown.map(rowElement));
  byId("earlier").hidden = !list.start;
  byId("later").hidden = list.start + PAGE >= total;
  byId("count").value =
    total > PAGE
      ? `${(list.start + 1).toLocaleString("en")} to ${(list.start + shown.length).toLocaleString("en")} of ${counted(total, "study", "studies")}`
      : `${total < list.rows.length ? `${total} of ` : ""}${counted(list.rows.length, "study", "studies")}`;
  byId("scroller").scrollTop = 0;
  markRow();
}

// Tab stops at one row, and the arrows do the rest.
function markRow() {
  const links = [...byId("rows").querySelectorAll("a")],
    current = byId(`row-${place.study}`);
  for (const link of links) {
    link.ariaCurrent = link === current ? "true" : null;
    link.tabIndex = link === (current ?? links[0]) ? 0 : -1;
  }
  return current;
}

function revealRow() {
  const at = list.found.indexOf(list.byKey.get(place.study)),
    focused = byId("rows").contains(document.activeElement);
  if (at >= 0 && at - (at % PAGE) !== list.start) {
    list.start = at - (at % PAGE);
    showRows();
  }
  const current = markRow();
  current?.scrollIntoView({ block: "nearest" });
  if (focused) current?.focus();
}

// The row before or after the open one, which the filters may have ceased to match.
function neighbour(step) {
  const index = list.byKey.get(place.study)?.index ?? -1;
  return step > 0 ? list.found.find((row) => row.index > index) : list.found.findLast((row) => row.index < index);
}

function setMark(key, mark) {
  list.marks[key] = mark;
  byId(`row-${key}`)?.lastChild.replaceChildren(capital(mark ?? ""));
}

function turnPage(step) {
  list.start += step * PAGE;
  showRows();
  byId("rows").querySelector("a").focus();
}

byId("earlier").onclick = () => turnPage(-1);
byId("later").onclick = () => turnPage(1);
byId("rows").onclick = (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go({ study: link.id.replace("row-", "") });
};
byId("filters").oninput = byId("filters").onchange = ({ target }) => {
  const value = target.type === "checkbox" ? (target.checked ? "1" : "") : target.value;
  if (value === (place[target.name] ?? "")) return;
  go({ [target.name]: value }, { replace: target.name === "q" && Boolean(place.q) }); // one step back for one search
};
byId("filters").onsubmit = (event) => {
  event.preventDefault();
  if (!list.found.length) return;
  go({ study: list.found[0].key });
  markRow().focus();
};
