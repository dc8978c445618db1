// The timeline: one chart for each thing that the recording holds, over one axis.
const PARTS = ["guest", "kvm", "vmm", "poll", "steal", "throttled", "blocked", "idle", "unknown"];
const MIN_EVENTS_OF_RATE = 10;

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// A layer is a colour, and a height from 0 to 1 for each interval. They are stacked.
function chart(title, scale, heightPx, layers, describe) {
  const step = data.timeline.interval_ns, length = layers[0].heights.length;
  const picture = svgElement("svg", {
    viewBox: `0 0 ${data.about.duration_ns / step} 1`, height: heightPx, preserveAspectRatio: "none",
    role: "img", "aria-label": title,
  });
  const tops = new Array(length).fill(0);
  const outlines = layers.map(({ colour, heights }) => svgElement("path", {
    fill: `var(--${colour})`,
    d: `M0 1${heights.map((height, at) => `V${(1 - (tops[at] += height)).toFixed(4)}H${at + 1}`).join("")}V1Z`,
  }));
  picture.append(...outlines.reverse());
  picture.tip = (event) => {
    const box = picture.getBoundingClientRect();
    const ns = (data.about.duration_ns * (event.clientX - box.left)) / box.width;
    const at = Math.max(0, Math.min(length - 1, Math.floor(ns / step)));
    return `At ${duration(at * step)}\n${describe(at)}`;
  };
  return element("div", { className: "chart" },
    element("h3", {}, element("span", {}, title), element("span", {}, scale)), picture);
}

function budgetChart(intervals) {
  const walls = intervals.map((interval) => sum(PARTS.map((part) => interval[part])));
  if (!sum(walls)) return [];
  const layers = PARTS.map((part) =>
    ({ colour: part, heights: intervals.map((interval, at) => interval[part] / (walls[at] || 1)) }));
  return chart("vCPU time", "100%", 110, layers, (at) => PARTS.filter((part) => intervals[at][part])
    .map((part) => `${part} ${percent(intervals[at][part], walls[at])}`).join("\n"));
}

// The last interval is cut short, often by the very event that it counts. With few events in a
// sliver of time a rate is mere noise, so such an interval shares the rate of the one before it.
function ratesOf(counts) {
  const step = data.timeline.interval_ns, last = counts.length - 1;
  const lastNs = data.about.duration_ns - last * step;
  const rates = counts.map((number, at) => (1e9 * number) / (at < last ? step : lastNs));
  if (last && (!lastNs || (lastNs < step / 2 && counts[last] < MIN_EVENTS_OF_RATE)))
    rates.fill((1e9 * (counts[last - 1] + counts[last])) / (step + lastNs), last - 1);
  return rates;
}

function rateChart(intervals, key, title, colour) {
  const rates = ratesOf(intervals.map((interval) => interval[key]));
  const top = highest(rates);
  if (!top) return [];
  return chart(title, `peak ${count(top)}/s`, 48, [{ colour, heights: rates.map((rate) => rate / top) }],
    (at) => `${count(rates[at])} a second`);
}

function drawTimeline(vm) {
  const intervals = data.timeline.rows.find((row) => (vm ? isOfVm(row, vm) : row.vm_pid === null))?.intervals;
  find("#timeline .hint").textContent = intervals ? "" : "Only the busiest VMs have a timeline of their own.";
  find("#timeline .charts").replaceChildren(...(!intervals ? [] : [
    budgetChart(intervals),
    rateChart(intervals, "exits", "Exits", "kvm"),
    rateChart(intervals, "samples", "Samples in guests", "guest"),
    element("div", { className: "axis" }, ...[0, 0.25, 0.5, 0.75, 1].map((share) =>
      element("span", {}, share ? duration(share * data.about.duration_ns) : "0"))),
  ].flat()));
}
