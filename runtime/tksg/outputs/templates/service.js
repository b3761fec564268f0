// The service's health, queues and failures, and a film to try.
const POLL = 3000; // milliseconds
let lastStatus = null;

async function showStatus() {
  const status = await callForJson("v1/status").catch((error) => ({ status: "unknown", reasons: [error.message] }));
  document.querySelector("main").hidden = false;
  setTimeout(showStatus, POLL);
  if (JSON.stringify(status) === lastStatus) return;
  lastStatus = JSON.stringify(status);
  fill(
    byId("health"),
    make(
      "p",
      {},
      make(
        `b.badge.${status.status === "ok" ? "likely-normal" : "abnormal"}`,
        {},
        status.status === "ok" ? "Healthy" : capital(status.status),
      ),
    ),
    status.reasons.map((reason) => make("p.note", {}, reason)),
    status.silent && make("p", {}, "Silent mode: drafts are kept for the audit, and shown to nobody."),
    status.model && make("p.dim", {}, `Model ${status.model.name}, on ${status.backend}`),
  );
  fill(
    byId("queues"),
    Object.entries(status.queues ?? {}).map(([name, count]) =>
      make("tr", {}, make("th", { scope: "row" }, capital(name)), make("td", {}, count.toLocaleString("en"))),
    ),
  );
  fill(
    byId("failures"),
    status.failures?.length === 0
      ? "None."
      : status.failures?.map((failure) =>
          make(
            "p",
            {},
            make("span.dim", {}, `${dated(failure.time)} `),
            make("bdi", {}, failure.what),
            `: ${failure.reason}`,
          ),
        ),
  );
}

async function tryFilms({ target }) {
  if (!target.files.length) return;
  const body = new FormData();
  for (const file of target.files) body.append("files", file);
  go({ study: "" }, { replace: true });
  byId("list").hidden = target.disabled = true;
  fill(byId("trying"), "Drafting");
  try {
    const answer = await callForJson("v1/reports?format=page", { method: "POST", body });
    tried = answer.studies;
    unsaved.clear();
    setListing(answer.listing);
    go({ study: list.rows[0].key }, { replace: true, afresh: true });
    fill(byId("trying"));
  } catch (error) {
    fill(byId("trying"), make("span.warning", {}, error.message));
  }
  Object.assign(target, { value: "", disabled: false });
}
