// The findings with their thresholds, and their marks on the frontal film.
const NO_FINDING = "No Finding";
const STATES = ["present", "possible", "indeterminate", "absent", "not assessed"];
const evidence = { on: false, only: null }; // off at first, so that the reader sees the film before the machine's marks
const asserted = (finding) => ["present", "possible"].includes(finding.state);
const percent = (fraction) => `${100 * fraction}%`;
const placeOf = (finding) => [finding.side, finding.zone && `${finding.zone} zone`].filter(Boolean).join(" ");

function marksOf(study) {
  const boxes = Object.entries(study.findings ?? {})
    .filter(([name, finding]) => (evidence.only ? name === evidence.only : asserted(finding)))
    .flatMap(([name, finding]) =>
      (finding.boxes ?? []).map((box) => [box, finding.state === "present" ? name : `${name}?`]),
    );
  const marks = boxes.map(([[left, top, right, bottom], name], at) => {
    const box = make("div.box", {}, make("span", {}, name));
    const above = boxes
      .slice(0, at)
      .filter(([other]) => Math.abs(other[0] - left) < 0.15 && Math.abs(other[1] - top) < 0.03);
    box.firstChild.style.top = `${1.4 * (above.length - 1)}em`; // findings often share a box
    Object.assign(box.style, {
      left: percent(left),
      top: percent(top),
      width: percent(right - left),
      height: percent(bottom - top),
    });
    return box;
  });
  for (const [name, [x1, y1, x2, y2]] of Object.entries(evidence.only ? {} : (study.lines ?? {}))) {
    const [svg, line] = ["svg", "line"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
    for (const [end, value] of Object.entries({ x1, y1, x2, y2 })) line.setAttribute(end, percent(value));
    const label = make(
      "span.ruler",
      {},
      name === "Heart" && study.ratio ? `Heart, ratio ${study.ratio.toFixed(2)}` : name,
    );
    Object.assign(
      label.style,
      name === "Heart" ? { left: percent(x1), bottom: percent(1 - y1) } : { left: percent(x1), top: percent(y1) },
    );
    marks.push(fill(svg, line), label);
  }
  return marks;
}

// The first film is the frontal one that the model read, if it read any.
function showEvidence() {
  const { study } = viewer,
    marks = study.films[0].used && study.films[0].view !== "lateral" ? marksOf(study) : [];
  for (const pane of viewer.panes) fill(pane.marks, evidence.on && pane.index === 0 && marks);
  byId("evidence").disabled = !marks.length;
  byId("evidence").ariaPressed = evidence.on && marks.length > 0;
  for (const show of byId("findings").querySelectorAll(".show")) show.ariaPressed = show.value === evidence.only;
}

function setEvidence(on, only = null) {
  Object.assign(evidence, { on, only });
  if (on) showFilm(0);
  else showEvidence();
}

// Each range between two thresholds is as wide as the next, since most thresholds lie close to 0.
function gauge(finding) {
  const steps = [
    ["absent", "indeterminate", finding.absent],
    ["possible", "possible", finding.possible],
    ["present", "present", finding.present],
  ]
    .filter(([, , value]) => value !== undefined)
    .filter(([name, , value]) => name !== "possible" || value !== finding.present);
  const values = [...new Set([finding.probability, ...steps.map((step) => step[2])])];
  const digits =
    [2, 3].find(
      (n) =>
        new Set(values.map((value) => value.toFixed(n))).size === values.length &&
        steps.every((step) => +step[2].toFixed(n) > 0),
    ) ?? 4;
  const probability = make("b", {}, finding.probability.toFixed(digits));
  if (!steps.length) return make("div.gauge", {}, make("span", {}, "Probability ", probability));
  const edges = [0, ...steps.map((step) => step[2]), 1],
    range = steps.filter((step) => finding.probability >= step[2]).length;
  const needle = make("i", {});
  needle.style.left = percent(
    (range + (finding.probability - edges[range]) / (edges[range + 1] - edges[range] || 1)) / (steps.length + 1),
  );
  const bar = make(
    "span.bar",
    { ariaHidden: true },
    ["absent", ...steps.map((step) => step[1])].map((state) => make(`span.${state}`, {})),
    needle,
  );
  const limits = steps.map(
    ([name, , value]) => `${name} ${name === "absent" ? "<" : "≥"}\u00a0${value.toFixed(digits)}`,
  );
  return make("div.gauge", {}, probability, bar, make("span.dim", {}, limits.join(", ")));
}

function findingRow(name, finding, edit) {
  const labels =
    finding.state === "absent" || finding.state === "not assessed" ? ["Add", "Absent"] : ["Accept", "Reject"];
  const choices = name === NO_FINDING ? ["Normal", "Not normal"] : labels;
  const decide = ["present", "absent"].map((value, at) =>
    button(choices[at], () => edit.decide(name, value), {
      className: "decide",
      name,
      value,
      ariaLabel: `${choices[at]}: ${name}`,
    }),
  );
  const only = () => (evidence.only === name ? setEvidence(false) : setEvidence(true, name));
  return make(
    "li.finding",
    {},
    make(
      "div.line",
      {},
      make(
        "span",
        {},
        make("b", {}, name === NO_FINDING ? "The whole study" : name),
        " ",
        name !== NO_FINDING &&
          make(
            `span.state.${finding.state.replace(" ", "-")}`,
            {},
            [finding.state, placeOf(finding)].filter(Boolean).join(", "),
          ),
      ),
      make(
        "span.buttons",
        {},
        finding.boxes &&
          button("Show", only, { className: "show", value: name, ariaLabel: `Show ${name} on the film` }),
        edit.storable && decide,
      ),
    ),
    finding.state !== "not assessed" && gauge(finding),
  );
}

function showFindings(study, edit) {
  const findings = Object.entries(study.findings ?? {}).sort(
    ([, a], [, b]) => STATES.indexOf(a.state) - STATES.indexOf(b.state) || b.probability - a.probability,
  );
  const having = (...states) => findings.filter(([, finding]) => states.includes(finding.state));
  const rows = (some) =>
    make(
      "ul",
      {},
      some.map(([name, finding]) => findingRow(name, finding, edit)),
    );
  const open = having("present", "possible", "indeterminate"),
    absent = having("absent"),
    unassessed = having("not assessed");
  const bare = [...open, ...absent].some(([, finding]) => finding.absent === undefined);
  fill(
    byId("findings"),
    findings.length &&
      [
        make("h3", {}, "Findings"),
        study.ratio && make("p", {}, "Cardiothoracic ratio ", make("b", {}, study.ratio.toFixed(2))),
        bare &&
          make(
            "p.dim",
            {},
            "Each finding has thresholds of its own, which this record does not hold. Go by the state.",
          ),
        open.length ? rows(open) : make("p", {}, "None of the assessed findings is present or in doubt."),
        absent.length && folded(`Absent: ${absent.map(([name]) => name).join(", ")}`, rows(absent)),
        edit.storable && [
          unassessed.length && folded("Add a finding that is not assessed", rows(unassessed)),
          rows([[NO_FINDING, { state: "not assessed" }]]),
          button("Agree with the rest", () => edit.agree(), { id: "agree" }),
        ],
      ].flat(),
  );
}

function showDecisions(edit) {
  for (const choice of byId("findings").querySelectorAll(".decide"))
    choice.ariaPressed = edit.findings[choice.name] === choice.value;
}

const focusedFinding = () => document.activeElement.closest(".finding");

function focusFinding(step) {
  const rows = [...byId("findings").querySelectorAll(".finding:has(.decide)")];
  const at = rows.indexOf(focusedFinding()),
    row = rows.at((at < 0 && step < 0 ? -1 : at + step) % rows.length);
  row?.closest("details")?.toggleAttribute("open", true);
  row?.querySelector(".decide").focus();
}

byId("evidence").onclick = () => setEvidence(byId("evidence").ariaPressed !== "true");
