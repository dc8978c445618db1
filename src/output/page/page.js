// The tables, and the page as a whole. `vm` is the chosen VM, or undefined for all of them.
const ofVm = (rows, vm) => rows.filter((row) => !vm || isOfVm(row, vm));

function drawBudget(vm) {
  const rows = ofVm(data.budget.vcpus, vm);
  const parts = PARTS.filter((part) => rows.some((row) => row[`${part}_ns`]));
  const share = (row, part) => row[`${part}_ns`] / row.wall_ns;
  const bar = (row) => element("div", { className: "bar" }, ...parts.map((part) => element("span", {
    style: { width: `${100 * share(row, part)}%`, background: `var(--${part})` },
    tip: () => `${part}: ${duration(row[`${part}_ns`])} of ${duration(row.wall_ns)}`,
  })));

  drawLegend(find("#budget .legend"), parts.map((part) => [part, `var(--${part})`]));
  drawTable(find("#budget .table"), [
    { title: "VM", kind: "text", value: labelOf },
    { title: "vCPU", value: (row) => row.vcpu },
    { title: "", kind: "picture", show: bar },
    ...parts.map((part) => ({
      title: part,
      kind: part === "guest" || part === "steal" ? "" : "wide",
      value: (row) => share(row, part),
      show: (row) => element("span", { className: share(row, part) < 0.0005 ? "faint" : "" },
        percent(row[`${part}_ns`], row.wall_ns)),
    })),
  ], rows, "steal");
}

function drawSteal(vm) {
  const victims = new Map(ofVm(data.budget.vcpus, vm).map((row) => [`${row.tid} ${row.vm}`, row]));
  const victimOf = (row) => victims.get(`${row.victim_tid} ${row.victim_vm}`);
  const rows = data.budget.steal.filter(victimOf);
  const share = (row) => row.time_ns / victimOf(row).wall_ns;
  const most = highest(rows.map(share));

  drawTable(find("#steal .table"), [
    { title: "Victim", kind: "text", value: (row) => row.victim },
    { title: "Culprit", kind: "text", value: (row) => row.culprit },
    { title: "", kind: "picture wide", show: (row) => element("div", {
      className: "bar", style: { width: `${(100 * share(row)) / most}%`, background: "var(--steal)" } }) },
    { title: "CPU", kind: "wide", value: (row) => row.cpu },
    { title: "Time", value: (row) => row.time_ns, show: (row) => duration(row.time_ns) },
    { title: "Of its time", value: share, show: (row) => percent(share(row), 1) },
  ], rows, "Time", 6);
}

// All rows share one axis, with a bar for each power of two.
function histogramColumn(rows) {
  const power = (bucket) => Math.floor(Math.log2(Math.max(bucket.from_ns, 1)));
  const powers = rows.flatMap((row) => row.histogram.map(power));
  const last = highest(powers), first = last - highest(powers.map((at) => last - at));
  const show = (row) => {
    const counts = new Array(last - first + 1).fill(0);
    for (const bucket of row.histogram) counts[power(bucket) - first] += bucket.count;
    return element("div", { className: "histogram" }, ...counts.map((number, at) => element("span", {
      style: { height: number ? `max(1px, ${(100 * number) / highest(counts)}%)` : "0" },
      tip: () => `${duration(2 ** (first + at))} to ${duration(2 ** (first + at + 1))}: ${count(number)} exits`,
    })));
  };
  return { title: `Latency, ${duration(2 ** first)} to ${duration(2 ** (last + 1))}`, kind: "picture wide", show };
}

function drawExits(vm) {
  const rows = vm ? ofVm(data.exits_by_vm.rows, vm) : data.exits.rows;
  const total = sum(rows.map((row) => row.time_ns));
  const time = (title, key, kind) => ({ title, kind, value: (row) => row[key], show: (row) => duration(row[key]) });

  drawTable(find("#exits .table"), [
    { title: "Reason", kind: "text", value: (row) => row.name },
    { title: "Count", value: (row) => row.count, show: (row) => count(row.count) },
    time("Time", "time_ns"),
    { title: "Of time", kind: "wide", value: (row) => row.time_ns, show: (row) => percent(row.time_ns, total) },
    histogramColumn(rows),
    time("p50", "p50_ns"), time("p99", "p99_ns"), time("Max", "max_ns", "wide"),
  ], rows, "Count");
}

function drawList(section, lines) {
  find(section).hidden = !lines.length;
  find(`${section} ul`).replaceChildren(...lines.map((line) => element("li", {}, ...withCode(line))));
}

function start() {
  const { about } = data;
  const flame = data.flame && new Flame(data.flame);
  const sections = [
    ["#why", data.why.vms.length, drawWhy],
    ["#budget", data.budget?.vcpus.length, drawBudget],
    ["#steal", data.budget?.steal.length, drawSteal],
    ["#timeline", data.timeline.rows.length && about.duration_ns, drawTimeline],
    ["#exits", data.exits?.rows.length, drawExits],
    ["#flame", flame, (vm) => flame.choose(vm)],
  ].filter(([, present]) => present);
  const draw = () => {
    const vm = about.vms[find("#vm").selectedIndex - 1];
    for (const [section, , drawSection] of sections) {
      find(section).hidden = false;
      drawSection(vm);
    }
  };

  document.title = `${about.recording} \u2013 kvmscope`;
  find("#recording").textContent = about.recording;
  find("#about").textContent = [
    about.hostname, about.os_release && `Linux ${about.os_release}`, about.arch,
    `${count(about.vms.length)} VM${about.vms.length === 1 ? "" : "s"}`, duration(about.duration_ns),
  ].filter(Boolean).join(" \u00b7 ");
  about.vms.sort((a, b) => compare(a.label, b.label));
  find("#vm").append(...about.vms.map((vm) => element("option", {}, vm.label)));
  find("#vm").onchange = draw;
  drawList("#warnings", about.warnings);
  draw();
}

start();
