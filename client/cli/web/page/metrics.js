// A chart for each metric that a job's checkpoints have.

const MOST_DOTS = 100;

// Each point is [checkpoint, value], oldest first. A value that was not finite is null.
function chart(name, points) {
  const values = points.map(([, value]) => value).filter((value) => value !== null);
  const low = Math.min(...values);
  const high = Math.max(...values);
  // In halves, since the difference of two doubles can overflow.
  const height = (value) => (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5);
  const placed = points.map(([checkpoint, value], index) => ({
    x: points.length > 1 ? (100 * index) / (points.length - 1) : 50,
    y: value === null ? 0 : 100 - 100 * height(value),
    text: value === null ? "not finite" : metricValue(value),
    where: position(checkpoint.epoch, checkpoint.step),
    isFinite: value !== null,
  }));
  const last = placed.at(-1);
  const range = values.length ? `${metricValue(low)} to ${metricValue(high)}` : "";
  const line = placed.filter((point) => point.isFinite).map(({ x, y }) => `${x},${y}`).join(" ");
  const dot = ({ x, y, text, where, isFinite }) =>
    (points.length <= MOST_DOTS || !isFinite) && svg("circle",
      { cx: `${x}%`, cy: `${y}%`, r: 3, class: isFinite ? "stored" : "not-finite" },
      svg("title", {}, `${text} at ${where}`));
  return div("card metric",
    div("beside", html("h3", { class: "name" }, name), span("faint", range)),
    div(last.isFinite ? "figure" : "figure bad", last.text),
    svg("svg", { class: "chart", role: "img", "aria-label": `${name}, ${range}` },
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        svg("polyline", { points: line })),
      placed.map(dot)),
    div("axis", span("", placed[0].where), span("", last.where)));
}

function metricCharts(checkpoints) {
  const metrics = new Map();
  for (const checkpoint of checkpoints.filter(({ state }) => state !== "rejected")) {
    for (const [name, value] of Object.entries(checkpoint.metrics)) {
      if (!metrics.has(name)) metrics.set(name, []);
      metrics.get(name).push([checkpoint, value]);
    }
  }
  if (!metrics.size) return div("card empty", "Its checkpoints have no metrics.");
  return div("charts", [...metrics].map(([name, points]) => chart(name, points)));
}
