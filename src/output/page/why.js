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
  return cause.advice.split("`").map((piece, at, pieces) => {
    if (at % 2 === 0) return piece;
    const [, section, name] = ANSWERS.find(([command, id, , only]) =>
      command.test(piece) && isMeasured(id) && (!only || only === cause.cause)) ?? [];
    if (!section) return element("code", {}, piece);
    return link(section, /(^|\. )$/.test(pieces[at - 1]) ? name[0].toUpperCase() + name.slice(1) : name, vm);
  });
}

function drawCause(cause, vm) {
  const links = (SECTIONS_OF_CAUSE[cause.cause] ?? []).filter(isMeasured).map((id) => link(id, sectionOf(id).title, vm));
  return element("li", {},
    element("strong", {}, `${cause.cause}, ${Math.round(100 * cause.share)}%: ${cause.subject}`),
    element("span", { className: "links" }, links),
    element("p", { className: "evidence" }, withCode(cause.evidence)),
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

function drawWhy(vm) {
  const rows = ofVm(data.why.vms, vm);
  const slow = rows.filter((row) => row.causes.length), others = rows.filter((row) => !row.causes.length);
  const verdict = others.some((row) => row.unchecked.length) ? "No cause was found for" : "Nothing slows";
  const lines = [
    slow.length > MAX_SLOW_VMS && `Also slowed: ${namesOf(slow.slice(MAX_SLOW_VMS))}. Choose a VM to see why.`,
    others.length > 0 && `${verdict} ${namesOf(others)}.`,
    !rows.length && (vm ? "The page has no answer for this VM." : "No VM was seen to run."),
  ];

  return [
    slow.slice(0, MAX_SLOW_VMS).map((row) => element("article", {}, element("h3", {}, labelOf(row)),
      element("ol", {}, row.causes.map((cause) => drawCause(cause, vmOf(row)))))),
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
