// The map of nodes: their state, their disks, and the failures that began on them.

// The worst come first, and `epochctl nodes` lists all.
const MOST_NODES = 256;
const LOW_DISK_SHARE = 0.1;

function problemsOf(node) {
  return [
    node.problem,
    node.archive_problem,
    node.awaits_rebuild && "waits for the catalog to be rebuilt",
  ].filter(Boolean);
}

function disk(node) {
  const { disk_total_bytes: total, disk_free_bytes: free, stored_bytes: stored } = node;
  if (!total) return null;
  const other = Math.max(total - free - stored, 0);
  return [
    bar(total, [
      ["stored", stored, `${size(stored)} of checkpoints`],
      ["other", other, `${size(other)} of other files`],
    ]),
    div("axis", span("", `${size(stored)} stored`),
      span(free < total * LOW_DISK_SHARE ? "warning" : "", `${size(free)} free`)),
  ];
}

function nodeCard(node, now) {
  const { cost, state } = node;
  const tone = { up: "good", down: "bad" }[state] ?? "faint";
  const isSick = state === "down" || problemsOf(node).length > 0;
  const facts = [
    state !== "gone" && plural(node.parts, "copy", "copies"),
    node.domain,
    node.hosts_catalog && "hosts the catalog",
    node.down_since && `went down ${age(node.down_since, now)}`,
  ];
  return html("li", { class: `card node ${isSick ? "sick" : cost ? "blamed" : ""}` },
    div("beside", html("h3", { class: "name" }, node.name),
      span(`badge ${tone}`, state, node.draining && ", draining")),
    disk(node),
    div("faint", facts.filter(Boolean).join(" · ")),
    node.volatile && div("warning", "stores in memory"),
    problemsOf(node).map((problem) => div("bad", problem)),
    cost && div("warning", `${plural(cost.failures, "failure")} in ${plural(cost.jobs, "job")}`,
      cost.repeated_failures > 0 && ` (${cost.repeated_failures} repeated)`,
      `, ${duration(cost.lost_seconds)} lost`),
    cost && html("div", { class: "faint cause", title: cost.last_cause ?? "" },
      age(cost.last_failure, now), cost.last_cause && `: ${cost.last_cause}`));
}

function nodeMap(nodes, now) {
  const up = nodes.filter((node) => node.state === "up").length;
  const members = nodes.filter((node) => node.state !== "gone").length;
  const cut = nodes.length > MOST_NODES ? `; these are the first ${MOST_NODES}` : "";
  return [
    heading("Nodes", `${up} of ${members} up${cut}`),
    html("ol", { class: "nodes" }, nodes.slice(0, MOST_NODES).map((node) => nodeCard(node, now))),
  ];
}
