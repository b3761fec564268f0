"use strict";
const PAGE = 100; // rows are laid out, and their pictures decoded, only when they are shown
const byId = (id) => document.getElementById(id);
const rows = [...document.querySelectorAll(".study")];
const detailsOf = (row) => JSON.parse(row.querySelector("script").textContent);
const wordsOf = (row, selector) =>
  [...row.querySelectorAll(selector)].map((part) => part.textContent).join(" ").toLowerCase();
let index = null;
let shown = [];
let limit = PAGE;

// Strings become text nodes, never markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const picture = (film) => make("img", { src: `data:image/jpeg;base64,${film.jpeg}`, alt: film.view ?? "Image" });

// Keywords are never searched, and drafts only on request: most normal ones say "no pneumothorax".
function matches() {
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  if (terms.length) index ??= rows.map((row) => [wordsOf(row, ".who, .tags"), wordsOf(row, ".draft")]);
  const group = byId("group").value;
  const drafts = byId("drafts").checked;
  return rows.filter((row, i) =>
    (!group || row.dataset.group === group) &&
    terms.every((term) => index[i][0].includes(term) || (drafts && index[i][1].includes(term))));
}

function show() {
  const found = matches();
  for (const row of shown) row.hidden = true;
  shown = found.slice(0, limit);
  for (const row of shown) {
    row.hidden = false;
    const thumb = row.querySelector(".thumb");
    if (!thumb.firstChild) thumb.append(...detailsOf(row).films.slice(0, 1).map(picture));
  }
  byId("count").value = found.length > shown.length ? `First ${shown.length} of ${found.length}` : `${found.length} shown`;
  byId("more").hidden = found.length === shown.length;
}

function paint(canvas, heat) {
  const cells = atob(heat ?? "");
  canvas.width = canvas.height = Math.sqrt(cells.length) || 1;
  const context = canvas.getContext("2d");
  [...cells].forEach((cell, i) => {
    context.fillStyle = `rgb(255 70 0 / ${(0.6 * cell.charCodeAt(0)) / 255})`;
    context.fillRect(i % canvas.width, Math.floor(i / canvas.width), 1, 1);
  });
}

function findingsTable(details, canvases) {
  const choose = (name) => details.films.forEach((film, i) => paint(canvases[i], film.heat[name]));
  const radio = (name, checked) => make("input", { type: "radio", name: "heat", checked, onchange: () => choose(name) });
  const lines = details.findings.map(([name, probability, present]) => {
    const mapped = details.films.some((film) => name in film.heat);
    return make("tr", { className: present && name !== "No Finding" ? "present" : "" },
      make("td", {}, make("label", {}, Object.assign(radio(name, false), { disabled: !mapped }), name)),
      make("td", {}, make("meter", { value: probability })),
      make("td", {}, probability.toFixed(2)),
      make("td", {}, present === null ? "indeterminate" : present ? "present" : "absent"));
  });
  const none = make("tr", {}, make("td", {}, make("label", {}, radio("", true), "No heat map")));
  return make("form", {}, make("table", {}, ...lines, none));
}

function body(details) {
  const canvases = details.films.map(() => make("canvas", { width: 1, height: 1 }));
  const figures = details.films.map((film, i) =>
    make("figure", {}, make("div", { className: "film" }, picture(film), canvases[i]),
      make("figcaption", {}, [film.name, film.view, film.used ? "used" : "not used"].filter(Boolean).join(", "))));
  const list = (items) => make("ul", {}, ...items.map((item) => make("li", {}, item)));
  const section = make("section", {});
  const add = (title, ...content) => section.append(make("h2", {}, title), ...content);
  if (details.findings.length) {
    add("Findings and probabilities", findingsTable(details, canvases),
      make("p", { className: "hint" }, "Choose a finding for its heat map: coarse evidence, not a location."));
  }
  if (details.notAssessed.length) add("Not assessed", make("p", {}, details.notAssessed.join(", ")));
  if (details.chain.length) {
    add("Chain of answers", list(details.chain.map(([question, answer]) => `${question}: ${answer}`)));
  }
  if (details.similar.length) add("Similar cases", list(details.similar.map(([id, score]) => `${id} (${score})`)));
  add("Files", list(details.images.map(([path, view, used, reason]) =>
    `${path} (${view ?? "no view"}, ${used ? "used" : "not used"}) ${reason ?? ""}`)));
  add("Model", make("p", {}, details.model));
  if (details.keywords.length) {
    section.append(make("details", { className: "keywords" },
      make("summary", {}, "Keywords that guided the wording (not findings)"),
      make("p", {}, details.keywords.join(", "))));
  }
  return make("div", { className: "body" }, ...figures, section);
}

document.querySelector("main").addEventListener("toggle", ({ target }) => {
  if (target.matches(".study") && !target.querySelector(".body")) target.append(body(detailsOf(target)));
}, true);
const form = document.querySelector("header form");
form.addEventListener("submit", (event) => event.preventDefault());
for (const event of ["input", "change"]) {
  form.addEventListener(event, () => {
    limit = PAGE;
    show();
  });
}
byId("more").addEventListener("click", () => {
  limit += 5 * PAGE;
  show();
});
show();
