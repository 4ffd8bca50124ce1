// The view of one job.

const MOST_CHECKPOINT_ROWS = 50;

function launchTable(launches) {
  const time = (key) => (launch) => duration(launch[key]);
  const ending = (launch) => span(launch.failures ? "warning" : "",
    launch.launches > 1 && `${launch.failures} of ${launch.launches} launches failed; the last: `,
    launch.cause);
  return table("", [
    ["Started", "", (launch) => localTime(secondsOf(launch.started))],
    ["Ran", "number", time("run_seconds")],
    ["Restore", "number", time("restore_seconds")],
    ["Lost", "number", time("lost_seconds")],
    ["Then down", "number", time("down_seconds")],
    ["Why it ended", "prose", ending],
  ], [...launches].reverse());
}

function rankTable(ranks) {
  return table("", [
    ["Rank", "number", (rank) => rank.rank],
    ["State", "", (rank) => span("warning", rank.state, rank.awaited && ", awaited")],
    ["For", "number", (rank) => rank.seconds !== null && duration(rank.seconds)],
    ["Node", "", (rank) => rank.node],
    ["Pid", "prose", (rank) => rank.pid],
  ], ranks);
}

// The map of copies: a column for each node that holds a part of these checkpoints.
function checkpointTable(checkpoints, nodes, now) {
  const up = new Set(nodes.filter((node) => node.state === "up").map((node) => node.name));
  const holders = [...new Set(checkpoints.flatMap((checkpoint) => checkpoint.nodes))].sort();
  const copy = (isUp) => span(isUp ? "good" : "bad", isUp ? "●" : "down");
  const holder = (name) =>
    [name, "holder", (checkpoint) => checkpoint.nodes.includes(name) && copy(up.has(name))];
  const state = (checkpoint) => span(checkpoint.state === "damaged" ? "bad" : "faint",
    checkpoint.state, checkpoint.pinned && ", pinned",
    checkpoint.reason && `: ${checkpoint.reason}`);
  return table("checkpoints", [
    ["Id", "number", (checkpoint) => checkpoint.id],
    ["Series", "", (checkpoint) => checkpoint.series],
    ["Position", "", (checkpoint) => position(checkpoint.epoch, checkpoint.step)],
    ["Saved", "number", (checkpoint) => age(checkpoint.created, now)],
    ["Size", "number", (checkpoint) => size(checkpoint.bytes)],
    ["Copies", "number", (checkpoint) => checkpoint.copies],
    ...holders.map(holder),
    ["Archive", "holder", (checkpoint) => checkpoint.archived && copy(true)],
    ["State", "prose", state],
  ], [...checkpoints].reverse());
}

function drawJob({ job, nodes, checkpoints, checkpoint_count: count, as_of: asOf }) {
  const now = secondsOf(asOf);
  const troubled = job.ranks.filter((rank) => rank.awaited || rank.state !== "working");
  const rows = checkpoints.slice(-MOST_CHECKPOINT_ROWS);
  const some = (shown) =>
    (shown.length < count ? `the newest ${shown.length} of ` : "") + plural(count, "checkpoint");
  const section = (title, remark, ...body) => html("section", {}, heading(title, remark), body);
  document.title = `${job.name} · epochd`;
  update(byId("job"),
    html("a", { href: "#" }, "← All jobs"),
    div("heading", html("h2", { class: "name large" }, job.name), verdict(job),
      span("faint", `${job.state} · ${ownerOf(job)}`)),
    div("remarks", phrase(job.explanation), phrase(job.note),
      job.last_failure && span("bad", job.last_failure)),
    div("tiles",
      tile("Saved", age(job.saved, now) ?? "–",
        job.saved && div("faint", position(job.saved_epoch, job.saved_step))),
      tile("Ranks", `${job.workers}/${job.world_size}`, div("faint", `launch ${job.attempt}`)),
      costTiles(job.cost)),
    section("Timeline", "", div("card tall", timeline(job, true), timelineLegend())),
    section("Metrics", `over ${some(checkpoints)}`, metricCharts(checkpoints)),
    troubled.length > 0 && section("Ranks that are not working", "", rankTable(troubled)),
    job.cost && section("Launches", "", launchTable(job.cost.history)),
    count > 0 && section("Copies", some(rows), checkpointTable(rows, nodes, now)));
}
