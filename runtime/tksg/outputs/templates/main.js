// The address is the page's state: the controls, the list and the open study all follow from it.
let place = {};

const addressOf = (where) => `#${new URLSearchParams(Object.entries(where).filter(([, value]) => value))}`;

function go(changes, { replace = false, afresh = false } = {}) {
  const address = addressOf({ ...place, ...changes });
  if (address !== addressOf(place)) history[replace ? "replaceState" : "pushState"](null, "", address);
  follow({ afresh, closeIfHidden: !("study" in changes) });
}

function follow({ afresh = false, closeIfHidden = false } = {}) {
  const before = place;
  place = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (afresh || FILTERS.some((name) => place[name] !== before[name])) {
    applyFilters(place);
    if (closeIfHidden && !list.found.some((row) => row.key === place.study)) {
      // or it would pass for the one searched for
      delete place.study;
      history.replaceState(null, "", addressOf(place));
    }
    showRows();
  }
  if (afresh || place.study !== before.study) openStudy(list.byKey.get(place.study));
  if (place.study && !list.byKey.has(place.study) && MODE !== "service")
    raise("study", "The study in the address is not in this folder.");
  revealRow();
}

function step(direction) {
  const row = neighbour(direction);
  if (row) go({ study: row.key }, { replace: true });
}

function search() {
  if (!byId("list").offsetParent) closeStudy(); // a narrow window shows one or the other
  byId("filters").q.select();
  byId("filters").q.focus();
}

const press = (id) => () => byId(id).click();
const decideFocused = (decision) => () => focusedFinding()?.querySelector(`.decide[value=${decision}]`)?.click();
const LIST_KEYS = {
  j: () => step(1),
  k: () => step(-1),
  arrowdown: () => step(1),
  arrowup: () => step(-1),
  "/": search,
  "?": press("help"),
};
const STUDY_KEYS = {
  arrowright: () => showFilm(viewer.active.index + 1),
  arrowleft: () => showFilm(viewer.active.index - 1),
  ...Object.fromEntries([..."123456789"].map((digit) => [digit, () => showFilm(digit - 1)])),
  "+": press("zoom-in"),
  "=": press("zoom-in"),
  "-": press("zoom-out"),
  0: press("reset"),
  i: press("invert"),
  b: press("pair"),
  e: press("evidence"),
  c: press("copy"),
  p: press("print"),
  d: () => editor.focus(),
  f: (event) => focusFinding(event.shiftKey ? -1 : 1),
  a: decideFocused("present"),
  r: decideFocused("absent"),
};
const PANS = { arrowleft: [60, 0], arrowright: [-60, 0], arrowup: [0, 60], arrowdown: [0, -60] };

function actionFor({ key = "", target, shiftKey }) {
  const name = key.toLowerCase();
  if (name === "f2") return opened && (() => selectField(shiftKey ? -1 : 1));
  if (target.matches("textarea, select, [type=search], [type=password]")) {
    return name === "escape" && target === editor && (() => byId("reading").focus());
  }
  if (name in PANS && target.matches("input, #failures")) return null;
  if (name in PANS && shiftKey) return opened && (() => viewer.active.pan(...PANS[name]));
  return LIST_KEYS[name] ?? (opened && STUDY_KEYS[name]);
}

addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action(event);
});
byId("help").onclick = () => byId("keys").showModal();

async function exportLabels() {
  await Promise.all([...unsaved.values()].map((edit) => edit.save()));
  fill(
    byId("exported"),
    await callForJson("labels", { method: "POST" }).then(
      (answer) => answer.detail,
      (error) => error.message,
    ),
  );
}

async function start() {
  if (MODE !== "file") takeToken();
  addEventListener("hashchange", () => follow());
  if (MODE === "service") {
    byId("upload").onchange = tryFilms;
    return showStatus();
  }
  setListing(MODE === "file" ? JSON.parse(byId("listing").textContent) : await callForJson("studies"));
  if (MODE === "review") byId("export").onclick = exportLabels;
  document.querySelector("main").hidden = false;
  const first = !location.hash && byId("unopened").offsetParent && list.rows[0];
  if (first) history.replaceState(null, "", addressOf({ study: first.key }));
  follow({ afresh: true });
}

start().catch((error) => raise("start", error.message));
