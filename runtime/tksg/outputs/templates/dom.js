"use strict"; // page.py joins these files into one script
const MODE = document.documentElement.dataset.mode;
const byId = (id) => document.getElementById(id);
const NOTICE = byId("notice").textContent;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

// Strings become text nodes, never markup. Children that are empty or false are left out.
function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
  return element;
}

// make("p.warning", { id: "x" }, "text")
function make(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

const button = (label, onclick, properties = {}) => make("button", { type: "button", onclick, ...properties }, label);
const folded = (summary, ...children) => make("details", {}, make("summary", {}, summary), ...children);

// The clock's time as it was written: the browser's zone need not be the site's.
function dated(text = "") {
  const [, year, month, day, time] = /^(\d{4})-?(\d\d)-?(\d\d)(?:$|[T ](\d\d:\d\d))/.exec(text) ?? [];
  const name = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ")[month - 1];
  return name ? `${+day} ${name} ${year}${time ? `, ${time}` : ""}` : text;
}

const wasRead = (row) => !["failed", "refused"].includes(row.group);
const groupName = (group) => (wasRead({ group }) ? capital(group) : `Not read: ${group}`);
const badge = (group) => make(`b.badge.${group.replace(" ", "-")}`, {}, groupName(group));
const priorityOf = (row) => "priority" in row && make("span.dim", {}, `Priority ${row.priority.toFixed(2)}`);
const visitOf = (row) =>
  [!row.patient && "No patient id", row.accession && `Acc. ${row.accession}`, dated(row.date)].filter(Boolean);
const nameOf = (row) => (row.patient ? `Patient ${row.patient}` : `Study ${row.study}`);

// One line for each topic, across the top of the page. Without a message, it goes.
const alerts = new Map();
function raise(topic, ...message) {
  if (message.length) alerts.set(topic, make("p.warning", {}, ...message));
  else if (!alerts.delete(topic)) return;
  fill(byId("alerts"), [...alerts.values()]);
}
