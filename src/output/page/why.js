// What `kvmscope why` says, for the chosen VM or for all.
const MAX_SLOW_VMS = 12, MAX_NAMED_VMS = 12;

const withCode = (text) => text.split("`").map((piece, at) => (at % 2 ? element("code", {}, piece) : piece));
const labelOf = (row) => data.about.vms.find((each) => isOfVm(row, each))?.label ?? row.vm;
const listed = (names) => new Intl.ListFormat("en-GB").format(names);

function namesOf(rows) {
  const names = rows.slice(0, MAX_NAMED_VMS).map(labelOf);
  return listed(rows.length > names.length ? [...names, `${count(rows.length - names.length)} more`] : names);
}

const drawCauses = (row) => element("article", {}, element("h3", {}, labelOf(row)),
  element("ol", {}, ...row.causes.map((cause) => element("li", {},
    element("strong", {}, `${cause.cause}, ${Math.round(100 * cause.share)}%: ${cause.subject}`),
    element("p", { className: "evidence" }, ...withCode(cause.evidence)),
    element("p", { className: "advice" }, "Next: ", ...withCode(cause.advice))))));

// The causes and the VMs that lack the same evidence share a sentence.
function drawUnchecked(rows) {
  const gaps = new Map();
  for (const row of rows) {
    for (const { cause, reason } of row.unchecked) {
      if (!gaps.has(reason)) gaps.set(reason, { causes: new Set(), vms: new Set() });
      gaps.get(reason).causes.add(cause);
      gaps.get(reason).vms.add(row);
    }
  }
  return [...gaps].slice(0, 2 * MAX_SLOW_VMS).map(([reason, { causes, vms }]) => element("p", { className: "unchecked" },
    `Not checked for ${listed([...causes])}${vms.size < rows.length ? ` in ${namesOf([...vms])}` : ""}: `,
    ...withCode(`${reason}.`)));
}

function drawWhy(vm) {
  const rows = data.why.vms.filter((row) => !vm || isOfVm(row, vm));
  const slow = rows.filter((row) => row.causes.length), others = rows.filter((row) => !row.causes.length);
  const verdict = others.some((row) => row.unchecked.length) ? "No cause was found for" : "Nothing slows";
  const lines = [
    slow.length > MAX_SLOW_VMS && `Also slowed: ${namesOf(slow.slice(MAX_SLOW_VMS))}. Choose a VM to see why.`,
    others.length && `${verdict} ${namesOf(others)}.`,
    !rows.length && "The page has no answer for this VM.",
  ];

  find("#why .causes").replaceChildren(...slow.slice(0, MAX_SLOW_VMS).map(drawCauses),
    ...lines.filter(Boolean).map((line) => element("p", {}, line)), ...drawUnchecked(rows));
}
