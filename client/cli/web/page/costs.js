// What failures have cost, from a row of `epochctl report`.

const POOR_GOODPUT = 0.9;

const goodput = (cost) => span(cost.goodput < POOR_GOODPUT ? "warning" : "", percent(cost.goodput));

function costTiles(cost) {
  if (!cost?.launches) return tile("Goodput", "–", div("faint", "no launch in 30 days"));
  const total = cost.run_seconds + cost.down_seconds;
  const parts = [
    ["kept", total * cost.goodput, "kept"],
    ["restore", cost.restore_seconds, "restoring"],
    ["stall", cost.stall_seconds, "stalled by saves"],
    ["lost", cost.lost_seconds, "lost"],
    ["down", cost.down_seconds, "down"],
  ].map(([kind, seconds, words]) => [kind, seconds, `${duration(seconds)} ${words}`]);
  const key = ([kind, , words]) => span("", span(`swatch ${kind}`), words);
  return [
    div("card tile wide", div("faint", "Goodput in 30 days"),
      div("beside", div("figure", goodput(cost)), bar(total, parts)),
      div("legend", parts.map(key))),
    tile("Failures", cost.failures,
      div("faint", `in ${plural(cost.launches, "launch", "launches")}`)),
    tile("Work lost", duration(cost.lost_seconds),
      cost.lost_steps > 0 && div("faint", plural(cost.lost_steps, "step"))),
  ];
}
