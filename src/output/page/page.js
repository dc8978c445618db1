// The page as a whole: its sections, and the reader's choice of a VM and a span of time.
const flameSection = (flame, absence) => ({
  flame, sources: flame ? present([flame.series, flame.leafSeries]) : [],
  draw: (vm, span) => (flame ? flame.choose(vm, span) : hint(absence)),
});

// A section draws itself for a VM and a span, either of which may be missing. Its `sources` are the
// series that it needs to follow a span; without them it cannot. It `needs` the analyses of those
// sections, and `has` tells whether there is anything to draw. With `isCut`, its tables lack rows.
const SECTIONS = [
  { id: "why", short: "Causes", title: "What slows each VM", has: true, draw: drawWhy, command: "why" },
  { id: "warnings", title: "Warnings", has: true, draw: drawWarnings, isTimeless: true },
  { id: "timeline", short: "Timeline", title: "Timeline", has: true, sources: [],
    draw: (vm, span) => DURATION_NS > 0 && data.about.vms.length > 0 && drawTimeline(vm, span) },
  { id: "budget", short: "vCPUs", title: "Where each vCPU's time went", has: data.budget, draw: drawBudget,
    sources: [overTime.vcpus], isCut: data.budget?.vcpus_are_cut },
  { id: "steal", short: "Steal", title: "Who steals from whom", has: data.budget, needs: ["budget"], draw: drawSteal,
    sources: [overTime.vcpus, overTime.steal], isCut: data.budget?.vcpus_are_cut || data.budget?.steal_are_cut },
  { id: "threads", short: "Threads", title: "The VMM's threads", has: data.budget, needs: ["budget"], draw: drawThreads,
    sources: [overTime.threads, overTime.thread_steal], isCut: data.budget?.threads_are_cut },
  { id: "exits", short: "Exits", title: "Exits", has: data.exits, draw: drawExits, sources: [overTime.exits],
    isCut: data.exits_by_vm?.rows_are_cut },
  { id: "devices", short: "Devices", title: "Devices", has: data.io, draw: drawDevices, sources: [overTime.devices],
    isCut: data.io?.devices_are_cut },
  { id: "memory", short: "Memory", title: "Memory", has: data.memory && (data.memory.sees_faults || overTime.memory.rows.length),
    draw: drawMemory, sources: [overTime.faults, overTime.memory, overTime.vcpus], isCut: data.memory?.faults_are_cut || overTime.memory?.isCut },
  { id: "migration", short: "Migration", title: "Migration", needs: data.memory ? [] : ["memory"], draw: drawMigration, sources: [],
    has: data.memory && (data.memory.migrations.length || !gapsOf(["migration"]).length),
    isCut: data.memory?.migrations_are_cut || data.memory?.rounds_are_cut },
  { id: "flame", short: "On CPU", title: "Flame graph", has: !gapsOf(["flame"]).length,
    ...flameSection(data.flame && new Flame(data.flame), "There are no samples. Those of the host are exported with `--host`.") },
  { id: "waits", short: "Off CPU", title: "Flame graph of waits", has: data.waits || !gapsOf(["waits"]).length,
    ...flameSection(data.waits && new Flame(data.waits), "No task was seen to wait. `--off-cpu` records and exports more kinds of waits.") },
];

function gapsOf(ids) {
  return (data.about.gaps ?? []).filter((gap) => ids.includes(gap.section));
}

const sectionOf = (id) => SECTIONS.find((section) => section.id === id);
const isMeasured = (id) => Boolean(sectionOf(id).has) && sectionOf(id).flame !== null;
const followsSpans = (section) => section.has && section.sources?.every((source) => source.follows);
const lacksRows = (section, span) => section.isCut || (span && section.sources.some((source) => source.isCut));

// A span is made of the longest steps that any section has, so that all show the same time.
const GRAIN = 2 ** highest(present(SECTIONS.map((section) => section.sources)).filter((source) => source.follows).map((source) => source.shift));
const GRAIN_NS = GRAIN * INTERVAL_NS;
const chosen = { vm: undefined, span: null };

function spanBetween(fromNs, toNs) {
  const steps = Math.floor(DURATION_NS / GRAIN_NS) + 1;
  if (!(fromNs < toNs) || !DURATION_NS) return null;
  const from = Math.max(0, Math.min(Math.round(fromNs / GRAIN_NS), Math.ceil(DURATION_NS / GRAIN_NS) - 1));
  const rounded = Math.max(from + 1, Math.round(toNs / GRAIN_NS));
  const to = seconds(toNs) >= seconds(DURATION_NS) || rounded * GRAIN_NS >= DURATION_NS ? steps : rounded;
  return from || to < steps ? { from: from * GRAIN, to: to * GRAIN } : null;
}

function drawGaps(section, vm) {
  const gaps = gapsOf([section.id, ...(section.needs ?? [])]).filter((gap) => gap.vm_pid === null || !vm || vmOf(gap) === vm);
  return [...groupBy(gaps, (gap) => gap.reason)].slice(0, MAX_NAMED_VMS).map(([reason, alike]) => element("p", { className: "gap" },
    `${section.has ? "Incomplete" : "Not measured"}${alike[0].vm_pid === null ? "" : ` for ${namesOf(alike)}`}: `, withCode(`${reason}.`)));
}

function drawWholeNotice(section, span) {
  const clock = (ns) => ((data.about.start_ns + ns) / 1e9).toFixed(6);
  const reason = !section.sources ? "The causes were judged on" : "The page has no room for these figures over time, so they cover";
  const file = /^\w[\w.+-]*$/.test(data.about.recording) ? data.about.recording : "FILE";
  return element("p", { className: "whole" }, withCode(`${reason} all ${duration(DURATION_NS)}, and not the chosen span. ` +
    `For the span alone, run \`kvmscope ${section.command ?? "export -o span.html"} -i ${file} ` +
    `--time ${clock(startNsOf(span))},${clock(endNsOf(span))}\`.`));
}

function drawSection(section) {
  const { vm } = chosen, place = find(`#${section.id}`);
  const span = followsSpans(section) ? chosen.span : null, isCut = lacksRows(section, span);
  const gaps = drawGaps(section, vm), body = present([
    isCut && hint("The page has room for only the largest rows, so figures may be missing here. Export fewer VMs with `--vm` to get all."),
    section.has && section.draw(vm, span),
  ]).filter((part) => !(isCut && part.claimsNone));
  const time = span ? `${seconds(startNsOf(span))} s to ${seconds(endNsOf(span))} s` : `all ${duration(DURATION_NS)}`;

  place.hidden = !body.length && !gaps.length;
  place.className = section.has ? "" : "unmeasured";
  place.replaceChildren(...present([
    element("div", { className: "head" }, element("h2", { tabIndex: -1 }, section.title),
      section.has && !section.isTimeless && (vm || chosen.span) && element("span", { className: "scope" }, `${vm?.label ?? "All VMs"} \u00b7 ${time}`)),
    section.has && chosen.span && !span && !section.isTimeless && drawWholeNotice(section, chosen.span),
    body, gaps,
  ]));
  section.flame?.draw();
}

function draw() {
  const { vm, span } = chosen;
  find("#vm").selectedIndex = data.about.vms.indexOf(vm) + 1;
  find("#from").value = seconds(startNsOf(span));
  find("#to").value = seconds(endNsOf(span));
  find("#all-time").disabled = !span;
  SECTIONS.forEach(drawSection);
}

// The choice stands in the address, so that it outlasts Back and a reload, and can be passed on.
function choose(change) {
  const { vm, span } = Object.assign(chosen, change), timeline = find("#timeline");
  const words = new URLSearchParams({ ...(vm && { vm: vm.label }), ...(span && { from: seconds(startNsOf(span)), to: seconds(endNsOf(span)) }) });
  const before = timeline.getBoundingClientRect().top;
  draw();
  // A notice above the timeline must not push it from under the pointer.
  if ("span" in change && scrollY) scrollBy(0, timeline.getBoundingClientRect().top - before);
  history.replaceState(null, "", `#${words}`);
}

function chooseSpan(fromNs, toNs) {
  choose({ span: spanBetween(fromNs, toNs) });
}

function readAddress() {
  const words = new URLSearchParams(location.hash.slice(1));
  chosen.vm = data.about.vms.find((vm) => vm.label === words.get("vm"));
  chosen.span = spanBetween(1e9 * words.get("from"), 1e9 * words.get("to"));
  draw();
}

// It leads to a section, and chooses `vm` if there is one.
function link(id, title, vm) {
  const onclick = (event) => {
    event.preventDefault();
    if (vm) choose({ vm });
    scrollBy(0, find(`#${id}`).getBoundingClientRect().top - find("#choice").offsetHeight - 8);
    find(`#${id} h2`).focus({ preventScroll: true });
  };
  return element("a", { href: `#${id}`, onclick }, title);
}

function start() {
  const { about } = data;
  const takeTimes = () => {
    const fromNs = 1e9 * find("#from").value, toNs = 1e9 * find("#to").value;
    chooseSpan(fromNs, toNs > fromNs ? toNs : DURATION_NS);
  };

  document.title = `${about.recording} \u2013 kvmscope`;
  find("#recording").textContent = about.recording;
  find("#about").textContent = [
    about.hostname, about.os_release && `Linux ${about.os_release}`, about.arch,
    `${count(about.vms.length)} VM${about.vms.length === 1 ? "" : "s"}`, duration(DURATION_NS),
  ].filter(Boolean).join(" \u00b7 ");
  about.vms.sort((a, b) => compare(a.label, b.label));
  find("#vm").append(...about.vms.map((vm) => element("option", {}, vm.label)));
  find("nav").append(...SECTIONS.filter((section) => section.short && section.has).map((section) => link(section.id, section.short)));
  find("main").append(...SECTIONS.map(({ id }) => element("section", { id })));
  find("#span").hidden = !DURATION_NS;

  find("#vm").onchange = () => choose({ vm: about.vms[find("#vm").selectedIndex - 1] });
  find("#from").onchange = find("#to").onchange = takeTimes;
  find("#all-time").onclick = () => choose({ span: null });
  addEventListener("hashchange", readAddress);
  readAddress();
}

start();
