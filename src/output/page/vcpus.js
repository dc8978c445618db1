// Where the time of vCPUs and of the VMMs' other threads went, and who stole it.
const VCPU_PARTS = PARTS.map((part) => ({ title: part, key: `${part}_ns`, colour: part }));
const THREAD_PARTS = [
  { title: "running", key: "running_ns", colour: "vmm" },
  ...VCPU_PARTS.filter((part) => ["steal", "throttled", "blocked"].includes(part.title)),
  { title: "sleeping", key: "sleeping_ns", colour: "idle" },
  VCPU_PARTS.at(-1),
];

// Less of a thread's time is no great loss, and is not drawn as one.
const NOTABLE_SHARE = 0.1;

// A thread's series have the names of a vCPU's parts. What was not measured stays unknown.
function timesOf(wholeRows, parts, source, vm, span) {
  const narrowed = (whole) => source.narrowed(whole, span, whole.tid).map((row) =>
    ({ ...row, running_ns: row.vmm_ns, sleeping_ns: row.idle_ns, throttled_ns: whole.throttled_ns === null ? null : row.throttled_ns }));
  return ofVm(wholeRows, vm).flatMap((whole) => (span ? narrowed(whole) : whole))
    .map((row) => ({ ...row, wall_ns: sum(parts.map((part) => row[part.key])) })).filter((row) => row.wall_ns);
}

const vcpuName = (row) => (row.vcpu === null ? `thread ${row.tid}` : `vCPU ${row.vcpu}`);
const vcpuTimes = (vm, span) => timesOf(data.budget.vcpus, VCPU_PARTS, overTime.vcpus, vm, span);

// The parts in `vital` are always there. A narrow window keeps those, and the largest other loss.
function partColumns(allParts, rows, vital) {
  const parts = allParts.filter((part) => vital.includes(part.title) || rows.some((row) => row[part.key]));
  const bar = (row) => element("div", { className: "bar" }, parts.map((part) => element("span", {
    style: { width: `${(100 * row[part.key]) / row.wall_ns}%`, background: `var(--${part.colour})` },
    tip: () => `${part.title}: ${duration(row[part.key])} of ${duration(row.wall_ns)}`,
  })));
  const peak = (part) => highest(rows.map((row) => row[part.key] / row.wall_ns));
  const [largest] = parts.filter((part) => !vital.includes(part.title) && part.colour !== "idle" && peak(part) >= NOTABLE_SHARE)
    .sort((a, b) => peak(b) - peak(a));
  const kindOf = (part) => (vital.includes(part.title) || part === largest ? "" : ["throttled", "blocked"].includes(part.title) ? "medium" : "wide");
  return [legend(parts.map((part) => [part.title, `var(--${part.colour})`])), [
    { title: "", kind: "picture", show: bar },
    parts.map((part) => share(part.title, (row) => row[part.key] / row.wall_ns, kindOf(part))),
  ]];
}

function drawBudget(vm, span) {
  const rows = vcpuTimes(vm, span), [colours, columns] = partColumns(VCPU_PARTS, rows, ["guest", "steal"]);
  if (!rows.length) return none("No vCPU existed in this time.");
  return [colours, table("vcpus", [VM_COLUMN, { title: "vCPU", value: (row) => row.vcpu }, columns], rows, "steal", 24)];
}

// Returns the pairs of one of `victims` and a culprit.
function stealFrom(victims, wholeRows, source, span) {
  const byKey = new Map(victims.map((row) => [Breakdown.key(row, row.tid), row]));
  const pairs = span
    ? source.rows.map((row) => ({ victim: byKey.get(Breakdown.key(row, row.tid)), culprit: row.name, ...source.sums(row, span) }))
    : wholeRows.map((row) => ({ ...row, victim: byKey.get(Breakdown.key({ vm: row.victim_vm, vm_pid: row.victim_pid }, row.victim_tid)) }));
  return pairs.filter((pair) => pair.victim && pair.time_ns);
}

function drawSteal(vm, span) {
  const victims = vcpuTimes(vm, span), pairs = stealFrom(victims, data.budget.steal, overTime.steal, span);
  const byVictim = groupBy(pairs, (pair) => pair.victim);
  const rest = victims.map((victim) =>
    ({ victim, culprit: "others", time_ns: victim.steal_ns - sum((byVictim.get(victim) ?? []).map((pair) => pair.time_ns)) }));
  const rows = [...pairs, ...rest.filter((row) => row.time_ns > 0)];
  const part = (row) => row.time_ns / row.victim.wall_ns, most = Math.max(NOTABLE_SHARE, highest(rows.map(part)));
  if (!rows.length) return none("No vCPU had to wait for a CPU.");

  return [hint("What ran on a vCPU's CPU while that vCPU was ready to run."), table("steal", [
    text("Victim", ({ victim }) => `${labelOf(victim)} ${vcpuName(victim)}`),
    text("Culprit", (row) => row.culprit),
    { title: "", kind: "picture wide", show: (row) => element("div", {
      className: "bar", style: { width: `${(100 * part(row)) / most}%`, background: "var(--steal)" } }) },
    !span && { title: "CPU", kind: "medium", value: (row) => row.cpu },
    figure("Time", (row) => row.time_ns, duration),
    share("Of its time", part),
  ], rows, "Time", 6)];
}

function drawThreads(vm, span) {
  const awake = (row) => 1 - (row.sleeping_ns + row.unknown_ns) / row.wall_ns;
  const rows = timesOf(data.budget.threads, THREAD_PARTS, overTime.threads, vm, span).filter((row) => awake(row) > 0);
  const rivals = groupBy(stealFrom(rows, data.budget.thread_steal, overTime.thread_steal, span)
    .sort((a, b) => b.time_ns - a.time_ns), (pair) => pair.victim);
  const [colours, columns] = partColumns(THREAD_PARTS, rows, ["running", "steal"]);
  if (!rows.length) return none("The recording shows no thread of a VMM awake in this time, other than its vCPUs.");

  colours.classList.add("medium");
  return [hint("The threads that work for a VM without being its vCPUs. They serve its devices."), colours, table("threads", [
    VM_COLUMN, text("Thread", (row) => row.thread), { title: "TID", kind: "wide", value: (row) => row.tid },
    { ...columns[0], kind: "picture medium" }, columns[1],
    text("Waits behind", (row) => rivals.get(row)?.[0].culprit ?? "\u2013", "wide"),
  ], rows.sort((a, b) => awake(b) - awake(a)), "running", 6)];
}
