// Asks for the document of the view that the URL names, draws it, and asks again when the server
// says that there can be a newer one. If an answer is late or fails, the last one stays, faded.

const LEAST_PAUSE_MS = 1000;
const SLOW_ANSWER_MS = 4000;
const TYPING_MS = 150;

const token = new URLSearchParams(location.search).get("token");
let round = new AbortController();
let timer;
let shownAsOf = null;

function currentView() {
  const job = new URLSearchParams(location.hash.slice(1));
  return job.has("name")
    ? { id: "job", draw: drawJob, query: { uid: job.get("uid"), name: job.get("name") } }
    : { id: "overview", draw: drawOverview, query: { filter: byId("filter").value.trim() } };
}

function setStale(reason) {
  document.body.classList.toggle("stale", Boolean(reason));
  byId("stale").hidden = !reason;
  update(byId("stale"), reason && [
    shownAsOf && html("strong", {}, `What is shown is old, from ${localTime(shownAsOf)}. `), reason,
  ]);
}

async function fetchDocument({ id, query }, signal) {
  const response = await fetch(`${id}.json?${new URLSearchParams({ token, ...query })}`, { signal })
    .catch(() => Promise.reject(new Error("epochctl web does not answer")));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function show(view, answer) {
  const focused = document.activeElement.id;
  const isNew = byId(view.id).hidden;
  view.draw(answer);
  byId(view.id).hidden = false;
  // The focus stays with its job when rows move.
  byId(isNew && view.id === "job" ? "job" : focused)?.focus({ preventScroll: true });
  shownAsOf = secondsOf(answer.as_of);
  update(byId("as-of"), `as of ${localTime(shownAsOf)}`);
  setStale(null);
}

async function refresh() {
  clearTimeout(timer);
  round.abort();
  const { signal } = (round = new AbortController());
  const view = currentView();
  let pauseMs = LEAST_PAUSE_MS;
  timer = setTimeout(setStale, SLOW_ANSWER_MS, "Waiting for epochd to answer.");
  try {
    const answer = await fetchDocument(view, signal);
    show(view, answer);
    pauseMs = Math.max(pauseMs, answer.refresh_ms);
  } catch (error) {
    if (signal.aborted) return;
    setStale(`Trying again: ${error.message}`);
  }
  clearTimeout(timer);
  // A tab that nobody sees costs the daemon nothing.
  if (!document.hidden) timer = setTimeout(refresh, pauseMs);
}

addEventListener("hashchange", () => {
  byId("overview").hidden = byId("job").hidden = true;
  shownAsOf = null;
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
byId("filter").addEventListener("input", () => {
  clearTimeout(timer);
  round.abort();
  timer = setTimeout(refresh, TYPING_MS);
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("filter")) {
    event.preventDefault();
    byId("filter").focus();
  } else if (event.key === "Escape" && location.hash) {
    location.hash = "";
  }
});
refresh();
