// A job's launches, commits, failures and lost work, on a scale of its own.

// Each is [class, from, to, description].
function periodsOf(launch) {
  const started = secondsOf(launch.started);
  const ended = secondsOf(launch.ended);
  const { restore_seconds: restore, lost_seconds: lost, down_seconds: down } = launch;
  const ran = `ran for ${duration(launch.run_seconds)}`;
  // The record adds old launches up, and no longer says when each thing happened.
  if (launch.launches > 1) {
    return [["merged", started, ended, `${launch.launches} launches ${ran}`]];
  }
  // Timestamps are in whole seconds. This rounding keeps the periods between their marks.
  const isAllLost = launch.run_seconds - lost < 1;
  const lostFrom = isAllLost ? started : Math.max(ended - (Math.floor(lost) || lost), started);
  return [
    ["kept", started, ended, `launched at ${localTime(started)}, and ${ran}`],
    restore > 0 && ["restore", started, started + restore, `restored in ${duration(restore)}`],
    lost > 0 && ["lost", lostFrom, ended, `${duration(lost)} of work lost`],
    down > 0 && ["down", ended, ended + Math.ceil(down), `down for ${duration(down)}`],
  ].filter(Boolean);
}

// Each is [class, timestamp, description]. In a long list, a job comes without its events.
function momentsOf(job, launches) {
  const newest = { kind: "commit", at: job.saved, epoch: job.saved_epoch, step: job.saved_step };
  const events = job.events ?? (job.saved ? [newest] : []);
  const ofKind = (...kinds) => events.filter((event) => kinds.includes(event.kind));
  const starts = launches.length ? launches.map((launch) => launch.started)
    : ofKind("start", "restart").map((event) => event.at);
  return [
    ...starts.map((at) => ["launch", at, "launched"]),
    ...ofKind("commit").map(({ at, epoch, step }) =>
      ["commit", at, `saved ${position(epoch, step)}`]),
    ...ofKind("failure").map(({ at, cause }) => ["failure", at, `a save failed: ${cause}`]),
    ...launches.filter((launch) => launch.failures)
      .map(({ ended, cause }) => ["failure", ended, cause ?? "failed"]),
  ];
}

const SHAPES = {
  launch: "M0 -9 V9 M0 -9 l5 2.5 l-5 2.5",
  commit: "M-2.5 0 a2.5 2.5 0 1 0 5 0 a2.5 2.5 0 1 0 -5 0",
  failure: "M-4 -4 L4 4 M4 -4 L-4 4",
};

const mark = (kind, x, title) => svg("svg", { x, y: "50%", class: "mark" },
  svg("path", { class: kind, d: SHAPES[kind] }, title && svg("title", {}, title)));

function timeline(job, withAxis) {
  const launches = job.cost?.history ?? [];
  const periods = launches.flatMap(periodsOf);
  const moments = momentsOf(job, launches);
  const times = [
    ...periods.flatMap(([, from, to]) => [from, to]),
    ...moments.map(([, at]) => secondsOf(at)),
  ];
  if (!times.length) return null;
  const first = Math.min(...times);
  const length = Math.max(Math.max(...times) - first, 1);
  const share = (seconds) => `${((100 * seconds) / length).toFixed(2)}%`;
  const count = (kind) => plural(moments.filter(([each]) => each === kind).length, kind);
  const label = `${count("commit")} and ${count("failure")} in ${duration(length)}`;
  const drawing = svg("svg", { class: "timeline", role: "img", "aria-label": label },
    periods.map(([kind, from, to, title]) => svg("rect", {
      class: kind, x: share(from - first), width: share(Math.max(to - from, 0)),
      y: "28%", height: "44%",
    }, svg("title", {}, title))),
    moments.map(([kind, at, title]) =>
      mark(kind, share(secondsOf(at) - first), `${localTime(secondsOf(at))}: ${title}`)));
  if (!withAxis) return div("beside", drawing, span("faint length", duration(length)));
  return [drawing, div("axis", span("", localTime(first)), span("", localTime(first + length)))];
}

function timelineLegend() {
  const shape = (kind) => span("", svg("svg", { class: "key" }, mark(kind, "50%")), kind);
  const period = ([kind, words]) => span("", span(`swatch ${kind}`), words);
  return div("legend", Object.keys(SHAPES).map(shape),
    Object.entries({ kept: "training", restore: "restoring", lost: "work lost", down: "down" })
      .map(period));
}
