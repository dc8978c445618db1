// What the sections are built from. Names from the recording only ever become text nodes.
// As in a terminal, no name may break its line or reverse the figures that follow it.
const STEERING = /[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const asBytes = (letter) => [...new TextEncoder().encode(letter)].map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
const data = JSON.parse(document.getElementById("data").textContent,
  (_, value) => (typeof value === "string" ? value.replace(STEERING, asBytes) : value));
const find = (selector) => document.querySelector(selector);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const highest = (values) => values.reduce((top, value) => Math.max(top, value), 0);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

// A VM may get its name late, so the name counts only where several VMs had one pid in turn.
const vmsByPid = groupBy(data.about.vms, (vm) => vm.pid);
function vmOf(row) {
  const vms = vmsByPid.get(row.vm_pid) ?? [];
  return vms.length === 1 ? vms[0] : vms.find((vm) => vm.name === row.vm);
}
const labelOf = (row) => vmOf(row)?.label ?? row.vm;
const ofVm = (rows, vm) => rows.filter((row) => !vm || vmOf(row) === vm);

// Children that are false, 0 or missing are left out, and lists are flattened.
const present = (children) => children.flat(Infinity).filter(Boolean);

function element(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const made = Object.assign(document.createElement(tag), rest);
  Object.assign(made.style, style);
  made.append(...present(children));
  return made;
}

// Every second piece is a command. A backquote within a name starts none.
const piecesOf = (text) => text.split(/\B`([^`\s][^`]*)`\B/);
const withCode = (text) => piecesOf(text).map((piece, at) => (at % 2 ? element("code", {}, piece) : piece));
const hint = (text) => element("p", { className: "hint" }, withCode(text));
// It says that there was nothing, which a section whose rows were cut cannot know.
const none = (text) => Object.assign(hint(text), { claimsNone: true });

const NUMBERS = new Intl.NumberFormat("en"), NAMES = new Intl.Collator("en", { numeric: true });
const count = (number) => NUMBERS.format(Math.round(number));
const rate = (number) => (number < 10 ? String(Number(number.toPrecision(2))) : count(number));
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

function scaled(number, units) {
  const [scale, unit] = units.find(([at]) => number >= at) ?? units.at(-1), value = number / scale;
  return `${value >= 100 ? count(value) : Number(value.toPrecision(3))} ${unit}`;
}
const duration = (ns) => scaled(ns, [[1e9, "s"], [1e6, "ms"], [1e3, "\u00b5s"], [1, "ns"]]);
const bytes = (size) => scaled(size, [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]]);

const MAX_NAMED_VMS = 12;
const listed = (names) => new Intl.ListFormat("en-GB").format(names);

function namesOf(rows) {
  const names = rows.slice(0, MAX_NAMED_VMS).map(labelOf);
  return listed(rows.length > names.length ? [...names, `${count(rows.length - names.length)} more`] : names);
}

// An element's `tip` is a function that gives the text to show for a position of the pointer.
function showTip(start, { clientX, clientY }) {
  const tip = find("#tip");
  let target = start;
  while (target && !target.tip) target = target.parentElement;
  tip.hidden = !target;
  if (!target) return;
  tip.textContent = target.tip({ clientX });
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  const below = clientY + 18;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : clientY - tip.offsetHeight - 8}px`;
}

// A finger does not hover, so its tip comes with the touch, and stays until the next.
for (const type of ["pointermove", "pointerdown"])
  document.addEventListener(type, (event) => showTip(event.target, event));
for (const type of ["pointercancel", "keydown", "wheel"])
  document.addEventListener(type, () => (find("#tip").hidden = true), { capture: true, passive: true });

const legend = (entries) => element("div", { className: "legend" }, entries.map(([name, background]) =>
  element("span", {}, element("i", { style: { background } }), name)));

function compare(a, b) {
  return typeof a === "string" ? NAMES.compare(a, b) : (a ?? -1) - (b ?? -1);
}

// A column has a title, the value(row) to sort by if any, what to show(row), and classes as kind.
// The narrower the window, the more columns go: first those that are "wide", then "medium".
const text = (title, value, kind = "") => ({ title, value, kind: `text ${kind}` });
const figure = (title, value, format, kind) =>
  ({ title, value, kind, show: (row) => ((value(row) ?? null) === null ? null : format(value(row))) });
const share = (title, value, kind) => figure(title, value, (part) =>
  element("span", { className: part < 0.0005 ? "faint" : "" }, percent(part, 1)), kind);
const VM_COLUMN = text("VM", labelOf);

function cellOf(column, row) {
  const content = (column.show ?? column.value)(row) ?? "\u2013";
  return typeof content === "number" ? String(content) : content;
}

// Each table's order is kept by its name, so that it outlasts a new choice of VM or span.
const orders = new Map();

function table(name, columns, rows, firstSort, limit = 12) {
  const place = element("div", { className: `table ${name}` });
  const draw = () => {
    const { title, falling } = orders.get(name) ?? { title: firstSort, falling: true };
    const shown = present(columns);
    const by = shown.find((column) => column.title === title) ?? shown.find((column) => column.title === firstSort) ?? shown[0];
    const sorted = [...rows].sort((a, b) => compare(by.value(a), by.value(b)) * (falling ? -1 : 1));

    const heads = shown.map((column, index) => {
      const onclick = () => {
        orders.set(name, { title: column.title, falling: column === by ? !falling : !column.kind?.includes("text") });
        draw();
        place.querySelectorAll("th")[index].firstChild.focus();
      };
      const head = element("th", { className: column.kind ?? "" },
        column.value ? element("button", { onclick }, column.title) : column.title);
      if (column === by) head.setAttribute("aria-sort", falling ? "descending" : "ascending");
      return head;
    });
    const lines = sorted.slice(0, limit).map((row) => element("tr", {}, shown.map((column) =>
      element("td", { className: column.kind ?? "" }, cellOf(column, row)))));
    const showMore = () => {
      limit *= 8;
      draw();
      (place.querySelector(".more") ?? place.querySelector("th button")).focus({ preventScroll: true });
    };

    place.replaceChildren(...present([
      element("table", {}, element("thead", {}, element("tr", {}, heads)), element("tbody", {}, lines)),
      rows.length > limit && element("button", { className: "more", onclick: showMore }, `Show more (${count(rows.length)} in all)`),
    ]));
  };
  draw();
  return place;
}
