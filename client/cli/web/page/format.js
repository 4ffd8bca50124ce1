// Values in human units, as the other commands of epochctl have them.

const secondsOf = (timestamp) => Date.parse(timestamp) / 1000;
const plural = (count, noun, many = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : many}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const ownerOf = (job) => job.user ?? String(job.uid);
const metricValue = (value) => String(Number(value.toPrecision(4)));

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = bytes < 1 ? 0 : Math.floor(Math.log2(bytes) / 10);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

function duration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

// `now` is the server's time, since through a tunnel the browser has another clock.
const age = (timestamp, now) =>
  timestamp && `${duration(Math.max(now - secondsOf(timestamp), 0))} ago`;

const dateFormat = new Intl.DateTimeFormat([], {
  month: "short", day: "numeric",
  hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});
const localTime = (seconds) => dateFormat.format(seconds * 1000);
const position = (epoch, step) => `epoch ${epoch}${step === null ? "" : `, step ${step}`}`;
