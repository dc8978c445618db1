// What `kvmscope why` says, for the chosen VM or for all, and the warnings.
const MAX_SLOW_VMS = 12;

// The sections that hold the figures behind each cause.
const SECTIONS_OF_CAUSE = {
  quota: ["budget"], steal: ["steal"], paused: ["budget"], polling: ["budget"], exits: ["exits"],
  migration: ["migration"], balloon: ["memory"], "host-swap": ["memory"], "first-touch": ["memory"],
  "guest-memory": ["memory", "waits"], backend: ["threads", "devices"], disk: ["devices", "waits"],
  "guest-cpu": ["flame"],
};

// Advice names commands. Where the page has a command's answer, a link takes its place.
const ANSWERS = [
  [/^kvmscope vcpu live$/, "steal", "the table of steal"],
  [/^kvmscope top -p \d+$/, "flame", "the flame graph"],
  [/^kvmscope ps --stacks$/, "waits", "the flame graph of waits"],
  [/^kvmscope memory report$/, "migration", "the table of rounds", "migration"],
  [/^kvmscope memory report$/, "memory", "the table of faults"],
];

function drawAdvice(cause, vm) {
  return piecesOf(cause.advice).map((piece, at, pieces) => {
    if (at % 2 === 0) return piece;
    const [, section, name] = ANSWERS.find(([command, id, , only]) =>
      command.test(piece) && isMeasured(id) && (!only || only === cause.cause)) ?? [];
    if (!section) return element("code", {}, piece);
    return link(section, /(^|\. )$/.test(pieces[at - 1]) ? name[0].toUpperCase() + name.slice(1) : name, vm);
  });
}

function worstPart(vm, span, words, ...keys) {
  const part = (row) => sum(keys.map((key) => row[key])) / row.wall_ns;
  const [worst] = vcpuTimes(vm, span).sort((a, b) => part(b) - part(a));
  return worst && `${vcpuName(worst)} ${words} ${percent(part(worst), 1)} of the time`;
}

// The faults of the `others` count as the cause's too.
function worstFaults(vm, span, cause, ...others) {
  const rows = faultsOf(vm, span).filter((row) => [cause, ...others].includes(row.cause));
  const [worst] = [...groupBy(rows, (row) => row.tid).values()]
    .map((own) => ({ row: own[0], share: Math.min(1, sum(own.map(lostShare))) })).sort((a, b) => b.share - a.share);
  return worst ? `${vcpuName(worst.row)} loses ${percent(worst.share, 1)} of its time to ${cause} faults` : `no vCPU has a ${cause} fault`;
}

function stallOf(vm, span) {
  const [row] = ofVm(overTime.memory.rows, vm);
  return row && `its tasks wait for memory ${percent(Math.min(1, overTime.memory.sums(row, span).stalled_ns / lengthNsOf(span)), 1)} of the time`;
}

function workOfDisk(vm, span, name) {
  const [disk] = devicesOfSpan(ofVm(data.io.devices, vm).filter((row) => row.device === name), span);
  return disk && (disk.mean_ns ? `${name} completes ${rate((1e9 * disk.requests) / disk.span_ns)} requests a second, which take ${duration(disk.mean_ns)} each`
    : `${name} completes no request`);
}

// Threads may share a name, and then the busiest is meant.
function workOfThread(vm, span, name) {
  const busy = (row) => row.running_ns + row.steal_ns + row.throttled_ns;
  const [thread] = timesOf(data.budget.threads, THREAD_PARTS, overTime.threads, vm, span)
    .filter((row) => row.thread === name).sort((a, b) => busy(b) - busy(a));
  return thread && `${name} runs ${percent(thread.running_ns, thread.wall_ns)} of the time, ` +
    `and waits for a CPU ${percent(busy(thread) - thread.running_ns, thread.wall_ns)}`;
}

function coverOfMigration(vm, span) {
  const covered = ofVm(data.memory.migrations, vm).map(timesOfMigration)
    .map(([from, to]) => Math.max(0, Math.min(to, endNsOf(span)) - Math.max(from, startNsOf(span))));
  return `a migration is under way ${percent(Math.min(1, sum(covered) / lengthNsOf(span)), 1)} of the time`;
}

// What a span shows of each cause: the section that has those figures, and a clause that tells them.
const exitsOfVcpu = (vm, span) => worstPart(vm, span, "is in KVM or the VMM", "kvm_ns", "vmm_ns");
const CAUSE_IN_SPAN = {
  steal: ["budget", (vm, span) => worstPart(vm, span, "waits for a CPU", "steal_ns")],
  quota: ["budget", (vm, span) => worstPart(vm, span, "is throttled", "throttled_ns")],
  paused: ["budget", (vm, span) => worstPart(vm, span, "is blocked", "blocked_ns")],
  polling: ["budget", (vm, span) => worstPart(vm, span, "polls", "poll_ns")],
  "guest-cpu": ["budget", (vm, span) => worstPart(vm, span, "runs its guest", "guest_ns")],
  exits: ["budget", exitsOfVcpu],
  balloon: ["budget", exitsOfVcpu],
  "host-swap": ["memory", (vm, span) => worstFaults(vm, span, "swap-in")],
  "first-touch": ["memory", (vm, span) => worstFaults(vm, span, "first-touch", "file")],
  "guest-memory": ["memory", stallOf],
  migration: ["migration", coverOfMigration],
  disk: ["devices", workOfDisk],
  backend: ["threads", workOfThread],
};

function tellOfSpan(cause, vm, span) {
  const [id, tell] = CAUSE_IN_SPAN[cause.cause] ?? [], section = sectionOf(id);
  return vm && section && followsSpans(section) && !lacksRows(section, span) && tell(vm, span, cause.subject);
}

function drawCause(cause, vm, span) {
  const inSpan = span && tellOfSpan(cause, vm, span);
  const links = (SECTIONS_OF_CAUSE[cause.cause] ?? []).filter(isMeasured).map((id) => link(id, sectionOf(id).title, vm));
  return element("li", {},
    element("strong", {}, `${cause.cause}, ${Math.round(100 * cause.share)}%${cause.subject === cause.cause ? "" : `: ${cause.subject}`}`),
    element("span", { className: "links" }, links),
    element("p", { className: "evidence" }, cause.evidence),
    inSpan && element("p", { className: "in-span" }, `From ${seconds(startNsOf(span))} s to ${seconds(endNsOf(span))} s, ${inSpan}.`),
    element("p", { className: "advice" }, "Next: ", drawAdvice(cause, vm)));
}

// The causes and the VMs that lack the same evidence share a sentence.
function drawUnchecked(rows) {
  const gaps = groupBy(rows.flatMap((row) => row.unchecked.map((gap) => ({ ...gap, row }))), (gap) => gap.reason);
  return [...gaps].slice(0, 2 * MAX_SLOW_VMS).map(([reason, alike]) => {
    const causes = new Set(alike.map((gap) => gap.cause)), vms = new Set(alike.map((gap) => gap.row));
    return element("p", { className: "unchecked" },
      `Not checked for ${listed([...causes])}${vms.size < rows.length ? ` in ${namesOf([...vms])}` : ""}: `,
      withCode(`${reason}.`));
  });
}

// A trigger's causes were judged on its own span, whichever span the reader has chosen.
function drawTrigger(row) {
  const heading = `${row.fired ? "This dump was written because" : "In this dump,"} ${row.description}`;
  const next = row.causes ? "No cause was found in that span," : "For the causes, run `kvmscope why` with";
  return element("article", { className: "trigger" }, element("h3", {}, heading),
    row.span && element("p", {}, withCode(row.causes?.length ? `In that span, \`--time ${row.span}\`, it is slowed by:` : `${next} \`--time ${row.span}\`.`)),
    row.causes?.length > 0 && element("ol", {}, row.causes.map((cause) => drawCause(cause, vmOf(row), null))));
}

function drawWhy(vm) {
  const rows = ofVm(data.why.vms, vm), triggers = ofVm(data.why.triggers, vm);
  const slow = rows.filter((row) => row.causes.length), others = rows.filter((row) => !row.causes.length);
  const verdict = others.some((row) => triggers.some((trigger) => trigger.vm_pid === row.vm_pid)) ? "No lasting cause was found for"
    : others.some((row) => row.unchecked.length) ? "No cause was found for" : "Nothing slows";
  const lines = [
    slow.length > MAX_SLOW_VMS && `Also slowed: ${namesOf(slow.slice(MAX_SLOW_VMS))}. Choose a VM to see why.`,
    others.length > 0 && `${verdict} ${namesOf(others)}.`,
    !rows.length && (vm ? "The page has no answer for this VM." : "No VM was seen to run."),
  ];

  return [
    triggers.slice(0, MAX_SLOW_VMS).map(drawTrigger),
    triggers.length > 0 && element("p", {}, `On average over all ${duration(DURATION_NS)}:`),
    slow.slice(0, MAX_SLOW_VMS).map((row) => element("article", {}, element("h3", {}, labelOf(row)),
      element("ol", {}, row.causes.map((cause) => drawCause(cause, vmOf(row), chosen.span))))),
    present(lines).map((line) => element("p", {}, line)), drawUnchecked(rows),
  ];
}

const mentions = (line, vm) => [vm.label, vm.name].some((name) =>
  line.split(`VM ${name}`).slice(1).some((rest) => /^($|\s|[:;,.]($|\s))/.test(rest)));

// A warning that names no VM concerns all.
function drawWarnings(vm) {
  const lines = data.about.warnings.filter((line) =>
    !vm || mentions(line, vm) || !data.about.vms.some((other) => mentions(line, other)));
  return lines.length > 0 && element("ul", {}, lines.map((line) => element("li", {}, withCode(line))));
}
