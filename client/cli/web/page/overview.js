// The first view: what is wrong, the totals, the nodes and the jobs.

const MOST_ALERTS = 5;

const linkTo = (job) => `#${new URLSearchParams({ uid: job.uid, name: job.name })}`;
const verdict = ({ verdict: { tone, text }, explanation }) =>
  html("span", { class: `badge ${tone}`, title: explanation.text }, text);

function alerts({ daemon, nodes, warning }) {
  const lines = [
    daemon.catalog_problem && `Catalog: ${daemon.catalog_problem}`,
    daemon.archive_problem && `Archive: ${daemon.archive_problem}`,
    daemon.disk_problem && `Disk: ${daemon.disk_problem}`,
    warning,
    ...nodes.filter((node) => node.state === "down").map((node) => `Node ${node.name} is down`),
    ...nodes.filter((node) => node.problem && node.name !== daemon.node)
      .map((node) => `Node ${node.name}: ${node.problem}`),
  ].filter(Boolean);
  if (lines.length > MOST_ALERTS + 1) {
    lines.splice(MOST_ALERTS, Infinity, `and ${lines.length - MOST_ALERTS} more`);
  }
  return html("ul", { class: "alerts" }, lines.map((line) => html("li", {}, line)));
}

function jobTable(jobs, now) {
  const hasSeveralOwners = jobs.some((job) => job.uid !== jobs[0].uid);
  const name = (job) => [
    html("a", { class: "name", href: linkTo(job), id: linkTo(job) }, job.name),
    hasSeveralOwners && span("faint owner", ownerOf(job)),
    div("note", phrase(job.note) || span("bad", job.last_failure)),
  ];
  const state = (job) => [job.state, job.workers > 0 &&
    span("faint", ` ${job.workers}/${job.world_size}`)];
  return table("jobs", [
    ["Job", "title", name],
    ["Safety", "safety", verdict],
    ["State", "", state],
    ["Saved", "number", (job) => age(job.saved, now)],
    ["Copies", "number minor", (job) => job.copies_text || null],
    ["Size", "number minor", (job) => size(job.bytes)],
    ["Goodput", "number", (job) => job.cost && goodput(job.cost)],
    ["Timeline", "drawing", (job) => timeline(job, false)],
  ], jobs);
}

function drawOverview(overview) {
  const { daemon, jobs, job_count: all, match_count: matches, trouble_count: trouble } = overview;
  const now = secondsOf(overview.as_of);
  document.title = `${trouble ? `(${trouble}) ` : ""}epochd on ${daemon.node}`;
  update(byId("daemon"), `${daemon.version} on ${daemon.node}`);
  update(byId("summary"), alerts(overview), div("tiles",
    tile("Jobs in trouble", span(trouble ? "bad" : "good", trouble),
      div("faint", `of ${all.toLocaleString("en")}`)),
    tile("Running", overview.live_count, div("faint", overview.live_count === 1 ? "job" : "jobs")),
    costTiles(overview.total)));
  update(byId("nodes"), nodeMap(overview.nodes, now));
  update(byId("job-count"), jobs.length < matches && `the first ${jobs.length} of `,
    plural(matches, "job"), matches < all && " found");
  update(byId("jobs"), jobs.length ? [timelineLegend(), jobTable(jobs, now)]
    : div("card empty", all ? "No job matches." : "No jobs yet."));
}
