// The timeline: one chart for each thing that the recording holds, over one axis.
const PARTS = ["guest", "kvm", "vmm", "poll", "steal", "throttled", "blocked", "idle", "unknown"];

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

function rateChart(intervals, key, title, colour) {
  const step = data.timeline.interval_ns;
  // The last interval is short. Where it is very short, its rate would be mere noise.
  const lengthNs = (at) => Math.min(step, Math.max(step / 2, data.about.duration_ns - at * step));
  const rates = intervals.map((interval, at) => (1e9 * interval[key]) / lengthNs(at));
  const top = highest(rates);
  if (!top) return [];
  return chart(title, `peak ${count(top)}/s`, 48, [{ colour, heights: rates.map((rate) => rate / top) }],
    (at) => `${count(rates[at])} a second`);
}

function drawTimeline(vm) {
  const intervals = data.timeline.rows.find((row) => row.vm_pid === (vm?.pid ?? null))?.intervals;
  find("#timeline .hint").textContent = intervals ? "" : "Only the busiest VMs have a timeline of their own.";
  find("#timeline .charts").replaceChildren(...(!intervals ? [] : [
    budgetChart(intervals),
    rateChart(intervals, "exits", "Exits", "kvm"),
    rateChart(intervals, "samples", "Samples in guests", "guest"),
    element("div", { className: "axis" }, ...[0, 0.25, 0.5, 0.75, 1].map((share) =>
      element("span", {}, share ? duration(share * data.about.duration_ns) : "0"))),
  ].flat()));
}
