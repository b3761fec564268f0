// The token is kept for this origin alone; a cookie would also go to every other port of the machine.
// That of `tksg review` ends with the command, so other windows may share it. The service's is for one tab.
const tokens = () => (MODE === "review" ? localStorage : sessionStorage);
let asking = null;

function takeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  tokens().setItem("token", token);
  history.replaceState(null, "", location.pathname + location.hash);
}

function askForToken(again) {
  byId("entry").hidden = false;
  byId("wrong").hidden = !again;
  byId("token").focus();
  return new Promise((resolve) => {
    byId("entry").onsubmit = (event) => {
      event.preventDefault();
      const typed = byId("token").value.trim();
      tokens().setItem("token", /^http.*[?&]token=([\w-]+)/.exec(typed)?.[1] ?? typed);
      byId("entry").reset();
      byId("entry").hidden = true;
      asking = null;
      resolve();
    };
  });
}

// Throws an Error with the server's sentence, and its answer as `body`.
async function call(path, options = {}) {
  for (let again = false; ; again = true) {
    await asking;
    const token = tokens().getItem("token");
    const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? "")); // a header holds no wider characters
    const response = await fetch(path, {
      ...options,
      headers: token ? { Authorization: `Bearer ${bytes}` } : {},
    }).catch(() => Promise.reject(new Error(`tksg ${MODE === "review" ? "review" : "serve"} does not answer.`)));
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => ({}));
      throw Object.assign(new Error(body.detail ?? `The server answered ${response.status}.`), { body });
    }
    asking ??= askForToken(again);
  }
}

const callForJson = async (path, options) => (await call(path, options)).json();
