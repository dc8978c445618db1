// What the sections are built from. Names from the recording only ever become text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const highest = (values) => values.reduce((top, value) => Math.max(top, value), 0);

// A VM may get its name late, so the name counts only where several VMs had one pid in turn.
const vmsByPid = new Map();
for (const vm of data.about.vms) vmsByPid.set(vm.pid, (vmsByPid.get(vm.pid) ?? 0) + 1);
const isOfVm = (row, vm) => row.vm_pid === vm.pid && (row.vm === vm.name || vmsByPid.get(vm.pid) === 1);

function element(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const made = Object.assign(document.createElement(tag), rest);
  Object.assign(made.style, style);
  made.append(...children);
  return made;
}

const count = (number) => Math.round(number).toLocaleString("en");
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

function duration(ns) {
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "\u00b5s"]].find(([at]) => ns >= at) ?? [1, "ns"];
  const value = ns / scale;
  return `${value >= 100 ? count(value) : Number(value.toPrecision(3))} ${unit}`;
}

// An element's `tip` is a function of the pointer's event that gives the text to show.
document.addEventListener("pointermove", (event) => {
  const tip = find("#tip");
  let target = event.target;
  while (target && !target.tip) target = target.parentElement;
  tip.hidden = !target;
  if (!target) return;
  tip.textContent = target.tip(event);
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  const below = event.clientY + 18;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8}px`;
});

function drawLegend(place, entries) {
  place.replaceChildren(...entries.map(([name, background]) =>
    element("span", {}, element("i", { style: { background } }), name)));
}

function compare(a, b) {
  return typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : (a ?? -1) - (b ?? -1);
}

// A column has a title, the value(row) to sort by if any, what to show(row), and a class as kind.
// The order stays with the place, so that it outlasts a change of the chosen VM.
function drawTable(place, columns, rows, firstSort, limit = 24) {
  place.order ??= { title: firstSort, falling: true };
  const { title, falling } = place.order;
  const by = columns.find((column) => column.title === title) ?? columns[0];
  const sorted = [...rows].sort((a, b) => compare(by.value(a), by.value(b)) * (falling ? -1 : 1));

  const heads = columns.map((column, index) => {
    const onclick = () => {
      place.order = { title: column.title, falling: column === by ? !falling : column.kind !== "text" };
      drawTable(place, columns, rows, firstSort, limit);
      place.querySelectorAll("th")[index].firstChild.focus();
    };
    const head = element("th", { className: column.kind ?? "" },
      column.value ? element("button", { onclick }, column.title) : column.title);
    if (column === by) head.setAttribute("aria-sort", falling ? "descending" : "ascending");
    return head;
  });
  const lines = sorted.slice(0, limit).map((row) => element("tr", {}, ...columns.map((column) =>
    element("td", { className: column.kind ?? "" }, (column.show ?? column.value)(row) ?? "\u2013"))));

  place.replaceChildren(element("table", {},
    element("thead", {}, element("tr", {}, ...heads)), element("tbody", {}, ...lines)));
  if (!rows.length) place.append(element("p", { className: "hint" }, "None for this VM."));
  if (rows.length > limit) {
    const onclick = () => drawTable(place, columns, rows, firstSort, limit * 8);
    place.append(element("button", { onclick }, `Show more (${count(rows.length)} in all)`));
  }
}
