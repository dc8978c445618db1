// The timeline: one chart for each thing that the recording holds, over one axis.
const PARTS = ["guest", "kvm", "vmm", "poll", "steal", "throttled", "blocked", "idle", "unknown"];
const MIN_EVENTS_OF_RATE = 10, MIN_DRAG_PX = 4;

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function timeAt(picture, clientX) {
  const box = picture.getBoundingClientRect();
  return DURATION_NS * Math.max(0, Math.min(1, (clientX - box.left) / box.width));
}

function framedChart(title, scale, picture, colours = []) {
  picture.setAttribute("preserveAspectRatio", "none");
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", `${title}, ${scale}`);
  return element("div", { className: "chart" }, element("div", { className: "caption" },
    element("h3", {}, title), colours.some(([name]) => name) && legend(colours.map(([name, colour]) => [name, `var(--${colour})`])),
    element("span", {}, scale)), picture);
}

// A layer is a name, a colour, and a height from 0 to 1 for each step. They are stacked.
function chart(title, scale, heightPx, stepNs, layers, describe) {
  const length = layers[0].heights.length, tops = new Array(length).fill(0);
  const picture = svgElement("svg", { viewBox: `0 0 ${DURATION_NS / stepNs} 1`, height: heightPx });
  const used = layers.filter((layer) => sum(layer.heights));
  picture.append(...used.map(({ colour, heights }) => svgElement("path", {
    fill: `var(--${colour})`,
    d: `M0 1${heights.map((height, at) => `V${(1 - (tops[at] += height)).toFixed(4)}H${at + 1}`).join("")}V1Z`,
  })).reverse());
  picture.tip = ({ clientX }) => {
    const at = Math.min(length - 1, Math.floor(timeAt(picture, clientX) / stepNs));
    return `At ${seconds(at * stepNs)} s\n${describe(at)}`;
  };
  return framedChart(title, scale, picture, used.map((layer) => [layer.name, layer.colour]));
}

function budgetChart(source, rows) {
  const times = PARTS.map((part) => source.steps(rows, `${part}_ns`));
  const walls = times[0].map((_, at) => sum(times.map((values) => values[at])));
  const layers = PARTS.map((part, index) =>
    ({ name: part, colour: part, heights: times[index].map((ns, at) => ns / (walls[at] || 1)) }));
  return sum(walls) > 0 && chart("vCPU time", "100%", 96, source.stepNs, layers, (at) => layers
    .filter((layer) => layer.heights[at]).map((layer) => `${layer.name} ${percent(layer.heights[at], 1)}`).join("\n"));
}

// The last step is cut short, often by the very event that it counts. With few events in a sliver
// of time a rate is mere noise, so such a step shares the rate of the one before it.
function ratesOf(amounts, stepNs, countsEvents) {
  const last = amounts.length - 1, lastNs = DURATION_NS - last * stepNs;
  const rates = amounts.map((number, at) => (1e9 * number) / (at < last ? stepNs : lastNs));
  if (last && (!lastNs || (lastNs < stepNs / 2 && (!countsEvents || amounts[last] < MIN_EVENTS_OF_RATE))))
    rates.fill((1e9 * (amounts[last - 1] + amounts[last])) / (stepNs + lastNs), last - 1);
  return rates;
}

// A stack is a name, a colour and a value for each step. The chart is as high as their highest sum.
function peakChart(title, stepNs, stacks, format) {
  const top = highest(stacks[0][2].map((_, at) => sum(stacks.map(([, , values]) => values[at]))));
  const layers = stacks.map(([name, colour, values]) => ({ name, colour, heights: values.map((value) => value / top) }));
  return top > 0 && chart(title, `peak ${format(top)}`, 36, stepNs, layers, (at) =>
    stacks.map(([name, , values]) => `${name ? `${name} ` : ""}${format(values[at])}`).join("\n"));
}

const rateChart = (title, colour, source, rows, measure, format = rate) => peakChart(title, source.stepNs,
  [["", colour, ratesOf(source.steps(rows, measure), source.stepNs, format === rate)]], (value) => `${format(value)} a second`);

// Returns the rows to draw, or none if their sum over time would be wrong.
const chartedRows = (source, vm) => (source?.follows && (vm || !source.isCut) ? ofVm(source.rows, vm) : []);

function markSpan(charts, fromNs, toNs) {
  const [before, after] = charts.querySelectorAll(".shade");
  before.style.width = `${(100 * fromNs) / DURATION_NS}%`;
  after.style.width = `${100 - (100 * toNs) / DURATION_NS}%`;
  before.hidden = !fromNs;
  after.hidden = toNs >= DURATION_NS;
}

function followDrags(charts, span) {
  let start;
  const ends = (event) => [start, event.clientX].map((x) => timeAt(charts, x)).sort((a, b) => a - b);
  const isDrag = (event) => start !== undefined && Math.abs(event.clientX - start) >= MIN_DRAG_PX;
  charts.onpointerdown = (event) => (start = event.button ? undefined : event.clientX);
  charts.onpointermove = (event) => {
    if (!event.buttons || !isDrag(event)) return;
    charts.setPointerCapture(event.pointerId);
    markSpan(charts, ...ends(event));
  };
  charts.onpointerup = charts.onpointercancel = (event) => {
    if (event.type === "pointerup" && isDrag(event)) chooseSpan(...ends(event));
    else markSpan(charts, startNsOf(span), endNsOf(span));
    start = undefined;
  };
}

function drawAxis() {
  const power = 10 ** Math.floor(Math.log10(DURATION_NS / 6));
  const tickNs = power * [1, 2, 5, 10].find((factor) => DURATION_NS / (power * factor) <= 7);
  return element("div", { className: "axis" }, Array.from({ length: Math.floor((0.96 * DURATION_NS) / tickNs) + 1 }, (_, at) =>
    element("span", { style: { left: `${(100 * at * tickNs) / DURATION_NS}%` } }, at ? duration(at * tickNs) : "0")));
}

function drawTimeline(vm, span) {
  const source = overTime.vms, rows = source.rows.filter((row) => (vm ? vmOf(row) === vm : row.vm_pid === null));
  const charts = element("div", { className: "charts" },
    budgetChart(source, rows),
    rateChart("Exits", "kvm", source, rows, "exits"),
    rateChart("Samples in guests", "guest", source, rows, "samples"),
    deviceCharts(vm), memoryCharts(vm), migrationChart(vm), drawAxis(),
    element("div", { className: "shade before" }), element("div", { className: "shade after" }));
  markSpan(charts, startNsOf(span), endNsOf(span));
  followDrags(charts, span);
  return [
    hint("Drag across the charts to choose a span of time for the whole page."),
    !rows.length && hint("Only the busiest VMs have charts of their vCPU time, exits and samples."),
    ["devices", "faults", "memory"].some((key) => overTime[key]?.rows.length && !chartedRows(overTime[key]).length) &&
      hint("Some charts of devices and memory are left out, because there are too many VMs; export fewer with `--vm`."),
    charts,
  ];
}
