// Second-level faults, each VM's memory on the host and in its guest, and migrations.
const FAULT_COLOURS = {
  "first-touch": "net", "swap-in": "steal", file: "throttled", "dirty-logging": "vmm", "numa-balancing": "poll", remap: "kvm",
};
// Less than this share of one vCPU's time is noise, which a chart would blow up to its full height.
const MIN_CHARTED_SHARE = 0.001;

function lostTimeChart(title, source, stacks) {
  const total = sum(stacks.map(([, , times]) => sum(times)));
  return total >= MIN_CHARTED_SHARE * DURATION_NS && peakChart(title, source.stepNs,
    stacks.map(([name, colour, times]) => [name, colour, ratesOf(times, source.stepNs, false)]), (ns) => `${duration(ns)} a second`);
}

function faultChart(vm) {
  const source = overTime.faults;
  return lostTimeChart("vCPU time in faults", source, [...groupBy(chartedRows(source, vm), (row) => row.name)].map(([cause, rows]) => {
    const waiting = source.steps(rows, "waiting_ns");
    return [cause, FAULT_COLOURS[cause] ?? "unknown", source.steps(rows, "handling_ns").map((ns, at) => ns + waiting[at])];
  }));
}

function memoryCharts(vm) {
  const source = overTime.memory, rows = chartedRows(source, vm);
  if (!rows.length) return source && faultChart(vm);
  const resident = source.steps(rows, "resident_bytes"), swapped = source.steps(rows, "swapped_bytes");
  const known = resident.filter(Boolean), isSteady = !sum(swapped) && known.every((size) => size > 0.98 * highest(known));
  return [
    faultChart(vm),
    !isSteady && peakChart("Memory on the host", source.stepNs, [["resident", "blocked", resident], ["in swap", "steal", swapped]], bytes),
    lostTimeChart("Guests stalled on memory", source, [["", "throttled", source.steps(rows, "stalled_ns")]]),
  ];
}

const lost = (row) => row.handling_ns + row.waiting_ns;
const lostShare = (row) => (row.wall_ns ? Math.min(1, lost(row) / row.wall_ns) : null);

function faultsOf(vm, span) {
  const walls = new Map(vcpuTimes(vm, span).map((row) => [Breakdown.key(row, row.tid), row.wall_ns]));
  const narrowed = (whole) => overTime.faults.narrowed(whole, span, whole.tid, whole.cause)
    .map((row) => ({ ...row, wall_ns: walls.get(Breakdown.key(row, row.tid)) }));
  return ofVm(data.memory.faults, vm).flatMap((row) => (span ? narrowed(row) : row)).filter(lost);
}

function faultsTable(vm, span) {
  const rows = faultsOf(vm, span);
  if (!rows.length) return data.memory.sees_faults && none("No vCPU had a second-level fault.");

  return [element("h3", {}, "Second-level faults, by cause"), table("faults", [
    VM_COLUMN, { title: "vCPU", kind: "medium", value: (row) => row.vcpu }, text("Cause", (row) => row.cause),
    figure("Faults", (row) => row.count, count),
    figure("Handling", (row) => row.handling_ns, duration, "medium"),
    figure("Waiting", (row) => row.waiting_ns, duration, "medium"),
    figure("Each", (row) => (row.count ? lost(row) / row.count : null), duration, "wide"),
    share("Of its time", lostShare),
  ], rows, "Of its time", 6)];
}

// A counter that a guest lacks stays unknown.
function sizesTable(vm, span) {
  const byVm = (rows) => new Map(rows.map((row) => [vmOf(row), row]));
  const guests = byVm(data.memory.guests), balloons = byVm(data.memory.balloons);
  const rows = ofVm(overTime.memory.rows, vm).map((row) => ({ ...row, ...overTime.memory.sums(row, span) }));
  const ofGuest = (key) => (row) => ((guests.get(vmOf(row))?.[key] ?? null) === null ? null : row[key]);
  const ofBalloon = (move) => (row) => row[`${balloons.get(vmOf(row))?.counted_by}_${move}`];
  const stalled = (row) => ofGuest("stalled_ns")(row) &&
    Math.min(1, row.stalled_ns / (span ? lengthNsOf(span) : guests.get(vmOf(row)).duration_ns));

  return rows.length > 0 && [element("h3", {}, "Each VM's memory on the host, and its guest's own counters"), table("sizes", [
    VM_COLUMN,
    figure("Peak resident", (row) => row.resident_bytes || null, bytes),
    figure("Peak in swap", (row) => (row.resident_bytes ? row.swapped_bytes : null), bytes),
    rows.some((row) => balloons.has(vmOf(row))) &&
      [figure("Balloon inflated", ofBalloon("inflated"), bytes, "medium"), figure("Deflated", ofBalloon("deflated"), bytes, "wide")],
    share("Guest stalled", stalled),
    figure("Guest's swap-ins", ofGuest("swap_ins"), count, "wide"),
    figure("OOM kills", ofGuest("oom_kills"), count, "medium"),
  ], rows, "Peak resident", 6)];
}

function drawMemory(vm, span) {
  return [
    span && hint("Counters are read at intervals, and they give faults their causes. A reading that reaches beyond the span counts in proportion."),
    faultsTable(vm, span), sizesTable(vm, span),
  ];
}

// These count from the start of the timeline. What began before it has no start, and what lasts has no end.
const sinceStart = (ns) => ns - data.about.start_ns;
const timesOfMigration = (row) => [row.start_ns ? sinceStart(row.start_ns) : 0, row.end_ns ? sinceStart(row.end_ns) : DURATION_NS];
const timesOfRound = (row) => [sinceStart(row.start_ns), sinceStart(row.start_ns) + row.duration_ns];
const overlaps = ([from, to], span) => !span || (from < endNsOf(span) && to > startNsOf(span));

function migrationChart(vm) {
  const migrations = ofVm(data.memory?.migrations ?? [], vm), sources = migrations.filter((row) => row.role === "source");
  if (!migrations.length) return false;
  const lanes = [...new Set(migrations.map(labelOf))], lane = (row) => lanes.indexOf(labelOf(row));
  const picture = svgElement("svg", { viewBox: `0 0 1000 ${lanes.length}`, height: Math.min(16 * lanes.length, 96) });
  const mark = (row, [from, to], colour, what, gap = 0) => {
    const box = svgElement("rect", {
      x: (1000 * from) / DURATION_NS, width: Math.max(1, (1000 * (to - from)) / DURATION_NS - gap),
      y: lane(row) + 0.1, height: 0.8, fill: `var(--${colour})`,
    });
    box.tip = () => `${labelOf(row)}: ${what}\n${seconds(from)} s to ${seconds(to)} s`;
    picture.append(box);
  };
  const stops = sources.filter((row) => row.stop_start_ns);

  for (const row of migrations) mark(row, timesOfMigration(row), row.role === "source" ? "idle" : "net", row.state);
  for (const row of ofVm(data.memory.rounds, vm).filter((round) => lane(round) >= 0))
    mark(row, timesOfRound(row), "vmm", `round ${row.round}`, 1);
  for (const row of stops)
    mark(row, [sinceStart(row.stop_start_ns), sinceStart(row.stop_start_ns) + row.stop_ns], "steal", "final stop");
  return framedChart("Migration", namesOf(lanes.map((label) => migrations.find((row) => labelOf(row) === label))), picture, [
    sources.length && ["rounds", "vmm"], stops.length && ["final stop", "steal"], sources.length < migrations.length && ["arrival", "net"],
  ].filter(Boolean));
}

function drawMigration(vm, span) {
  const migrations = ofVm(data.memory.migrations, vm).filter((row) => overlaps(timesOfMigration(row), span));
  const rounds = ofVm(data.memory.rounds, vm).filter((row) => overlaps(timesOfRound(row), span));
  const moment = (title, key, kind) => figure(title, (row) => row[key] && sinceStart(row[key]), (ns) => `${seconds(ns)} s`, kind);
  if (!migrations.length) return none("No migration was seen in this time.");

  if (!orders.has("rounds")) orders.set("rounds", { title: "At", falling: false });
  return [
    span && hint("These migrations and rounds overlap the span. Their figures are those of the whole migration or round."),
    table("migrations", [
      VM_COLUMN, text("Role", (row) => row.role, "medium"), text("State", (row) => row.state),
      moment("Began", "start_ns", "medium"), moment("Ended", "end_ns", "medium"),
      figure("Memory", (row) => row.bytes, bytes, "wide"), figure("Rounds", (row) => row.rounds, count),
      figure("Final stop", (row) => row.stop_ns, duration),
    ], migrations, "Final stop"),
    rounds.length > 0 && [element("h3", {}, "Rounds, from one reading of the dirty log to the next"), table("rounds", [
      VM_COLUMN, figure("Round", (row) => row.round, count, "medium"), moment("At", "start_ns"),
      figure("Length", (row) => row.duration_ns, duration), figure("Faults", (row) => row.faults, count, "medium"),
      figure("In faults", (row) => row.fault_ns, duration), figure("Throttled", (row) => row.throttled_ns, duration),
    ], rounds, "At", 6)],
  ];
}
