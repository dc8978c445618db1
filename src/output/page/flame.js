// A flame graph with its top functions. Its nodes come root first, each followed by its children.
const SIDES = [
  ["VM or task", [203, 208, 216]],
  ["host kernel", [122, 170, 230]], ["host user", [134, 208, 200]],
  ["guest kernel", [240, 146, 88]], ["guest user", [240, 206, 96]],
];
const ROW_PX = matchMedia("(pointer: coarse)").matches ? 28 : 20, MIN_FRAME_PX = 0.5, LETTER_PX = 7.3;

// Names often differ only at their end, so the middle goes.
function fitted(name, widthPx) {
  const letters = [...name], room = Math.floor((widthPx - 6) / LETTER_PX), tail = room < 6 ? 0 : Math.floor(room / 3);
  if (letters.length <= room) return name;
  return room < 4 ? "" : `${letters.slice(0, room - 1 - tail).join("")}\u2026${letters.slice(letters.length - tail).join("")}`;
}

const endOf = (node) => node.start + node.width;
const isWithin = (node, outer) => node.index >= outer.index && node.index <= outer.lastIndex;

class Flame {
  constructor(profile) {
    const path = [], { names } = profile;
    this.profile = profile;
    this.isOffCpu = profile.unit !== "samples";
    this.series = new Series(profile.tree);
    this.leafSeries = profile.leaves && new Series(profile.leaves);
    this.nodes = profile.tree.nodes.map(([name, side, depth, wholeOwn, wholeHidden], index) =>
      (path[depth] = { name: names[name], side, depth, wholeOwn, wholeHidden, index, lastIndex: index, parent: path[depth - 1] }));
    for (const node of this.nodes.slice(1).reverse()) node.parent.lastIndex = Math.max(node.parent.lastIndex, node.lastIndex);

    const sides = new Set(this.nodes.map((node) => node.side));
    this.search = element("input", { className: "search", type: "search", placeholder: "Search functions",
      ariaLabel: "Search functions", oninput: () => this.drawFrames() });
    this.reset = element("button", { className: "reset", onclick: () => this.zoom(this.base) }, "Reset zoom");
    this.caption = element("p", { className: "hint total" });
    this.matched = element("p", { className: "matched", ariaLive: "polite" });
    this.frames = element("div", { className: "frames", onkeydown: (event) => this.takeKey(event) });
    this.top = element("div", { className: "top" });
    this.parts = [
      this.caption,
      element("div", { className: "tools" },
        legend(SIDES.filter((_, side) => side && sides.has(side)).map(([name, rgb]) => [name, `rgb(${rgb})`])), this.search, this.reset),
      this.matched, this.frames,
      hint("Click a frame to zoom. The arrow keys move among frames, Enter zooms, and Escape goes back."), this.top,
    ];
    addEventListener("resize", () => this.focus && this.frames.clientWidth !== this.widthPx && this.drawFrames());
  }

  amount(width) {
    return this.isOffCpu ? duration(1000 * width) : `${count(width)} sample${width === 1 ? "" : "s"}`;
  }

  // A node's hidden width is that of its callees that were too narrow to keep.
  layOut(span) {
    for (const node of this.nodes) {
      node.own = span ? this.series.total(2 * node.index, span) : node.wholeOwn;
      node.width = node.own + (span ? this.series.total(2 * node.index + 1, span) : node.wholeHidden);
    }
    for (const node of this.nodes.slice(1).reverse()) node.parent.width += node.width;
    for (const node of this.nodes) {
      node.next = node.start = node.parent?.next ?? 0;
      if (node.parent) node.parent.next += node.width;
    }
  }

  describe() {
    const { event, min_samples: minWidth } = this.profile, whole = this.base.width;
    const cut = sum(this.nodes.filter((node) => !node.side && node.name === "[cut]" && node.depth > 2 && isWithin(node, this.base))
      .map((node) => node.width));
    return present([
      this.isOffCpu ? `The guests' tasks waited for ${this.amount(whole)} in all. Each stack ends at the function that waits.`
        : `${this.amount(whole)} of ${event}.`,
      cut > 0 && `${percent(cut, whole)} of the stacks end before their outermost frame, and stand under [cut].`,
      minWidth > 1 && `Frames with less than ${this.amount(minWidth)} on the whole timeline are left out, so totals and matches may be too low.`,
    ]).join(" ");
  }

  // The zoom outlasts a choice of another span, if its frame is still there.
  choose(vm, span) {
    const base = vm ? this.nodes.find((node) => node.depth === 1 && node.name === vm.label) : this.nodes[0];
    this.layOut((this.span = span));
    this.focus = base === this.base && this.focus?.width ? this.focus : base?.width ? base : null;
    this.base = base;
    if (this.focus) return this.parts;
    const absence = this.isOffCpu ? "No task was seen to wait in this time" : "There are no samples in this time";
    return hint(base || this.profile.min_samples === 1 ? `${absence}.` : `${absence}, or too little was seen to draw.`);
  }

  // This needs the parts to be in the document, to know their width.
  draw() {
    if (!this.focus) return;
    this.caption.textContent = this.describe();
    this.drawFrames();
    this.drawTop();
  }

  zoom(node) {
    const hadFocus = this.frames.contains(document.activeElement) || document.activeElement === this.reset;
    this.cursor = this.focus = node;
    this.draw();
    if (hadFocus) this.shown.get(node).focus({ preventScroll: true });
  }

  nameOfWhole(node) {
    return node.depth ? node.name : this.isOffCpu ? "all waiting" : "all samples";
  }

  tipOf(node) {
    return `${node.name}\n${node.side ? `${SIDES[node.side][0]}: ` : ""}${this.amount(node.width)}, ` +
      `${percent(node.width, this.base.width)} of ${this.nameOfWhole(this.base)}` +
      (node.side ? `\nin its own code: ${this.amount(node.own)}, ${percent(node.own, this.base.width)}` : "");
  }

  frame(node, matches) {
    const { focus } = this, outer = node.depth < focus.depth;
    const left = outer ? 0 : (node.start - focus.start) / focus.width, part = outer ? 1 : node.width / focus.width;
    const shade = ([...node.name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0) % 25) - 12;
    const made = element("div", {
      className: `frame${outer ? " outer" : ""}${matches ? " match" : ""}`, role: "button", tabIndex: -1, node,
      onclick: () => this.zoom(node),
      onfocus: () => (made.ariaLabel = this.tipOf(node)),
      tip: () => this.tipOf(node),
      style: {
        left: `${100 * left}%`, width: `${100 * part}%`, top: `${ROW_PX * (node.depth - this.base.depth)}px`,
        height: `${ROW_PX - 1}px`, lineHeight: `${ROW_PX - 1}px`,
      },
    }, fitted(node.name, part * this.widthPx));
    made.style.setProperty("--fill", `rgb(${SIDES[node.side][1].map((value) => value + shade)})`);
    return made;
  }

  // A match inside another one counts once, and one above `whole` covers all of it.
  matchedShare(matching, whole) {
    let total = 0, covered = whole.start;
    for (const node of matching) {
      const end = Math.min(endOf(node), endOf(whole));
      total += Math.max(0, end - Math.max(node.start, covered));
      covered = Math.max(covered, end);
    }
    return `${percent(total, whole.width)} of ${this.nameOfWhole(whole)}`;
  }

  drawFrames() {
    const { base, focus } = this, query = this.search.value.trim().toLowerCase();
    const nodes = this.nodes.slice(base.index, base.lastIndex + 1).filter((node) => node.width);
    const matching = new Set(nodes.filter((node) => query && node.depth && node.name.toLowerCase().includes(query)));
    this.widthPx = this.frames.clientWidth;
    this.shown = new Map(nodes.filter((node) => isWithin(focus, node) ||
      (isWithin(node, focus) && (node.width / focus.width) * this.widthPx >= MIN_FRAME_PX))
      .map((node) => [node, this.frame(node, matching.has(node))]));

    if (!this.shown.has(this.cursor)) this.cursor = focus;
    this.shown.get(this.cursor).tabIndex = 0;
    this.frames.replaceChildren(...this.shown.values());
    this.frames.style.height = `${ROW_PX * highest([...this.shown.keys()].map((node) => node.depth - base.depth + 1))}px`;
    this.frames.classList.toggle("searching", query !== "");
    this.reset.disabled = focus === base;
    this.matched.textContent = query && `Matches: ${[...new Set([base, focus])].map((whole) => this.matchedShare(matching, whole)).join(", ")}`;
  }

  nextFrame(node, key) {
    const shown = [...this.shown.keys()], row = shown.filter((other) => other.depth === node.depth);
    return {
      ArrowUp: node === this.base ? null : node.parent,
      ArrowDown: shown.filter((other) => other.parent === node).sort((a, b) => b.width - a.width)[0],
      ArrowLeft: row[row.indexOf(node) - 1],
      ArrowRight: row[row.indexOf(node) + 1],
    }[key] ?? node;
  }

  takeKey(event) {
    const { node } = event.target;
    if (!node || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter" || event.key === " ") this.zoom(node);
    else if (event.key === "Escape") this.zoom(this.base);
    else if (event.key.startsWith("Arrow")) this.moveCursor(this.nextFrame(node, event.key));
    else return;
    event.preventDefault();
    const frame = this.shown.get(this.cursor), box = frame.getBoundingClientRect();
    showTip(frame, { clientX: box.left, clientY: box.bottom - 12 });
  }

  moveCursor(node) {
    this.shown.get(this.cursor).tabIndex = -1;
    this.cursor = node;
    Object.assign(this.shown.get(node), { tabIndex: 0 }).focus();
  }

  // A function that calls itself counts once in its total.
  functions() {
    const { focus, profile } = this, byName = new Map();
    const entryOf = (name, side) => byName.get(`${side} ${name}`) ??
      byName.set(`${side} ${name}`, { name, side, own: 0, total: 0, covered: 0 }).get(`${side} ${name}`);
    for (const node of this.nodes.slice(focus.index, focus.lastIndex + 1).filter((each) => each.side || each.own)) {
      const entry = entryOf(node.name, node.side);
      entry.own += node.own;
      if (node.start < entry.covered) continue;
      entry.total += node.width;
      entry.covered = endOf(node);
    }
    // A tree that was cut comes with each VM's exact figures for the hottest functions.
    const leaves = focus.depth <= 1 ? profile.leaves?.list ?? [] : [];
    leaves.forEach(([root, name, side, width], index) => {
      if (focus.depth && profile.names[root] !== focus.name) return;
      const entry = entryOf(profile.names[name], side);
      entry.exact = (entry.exact ?? 0) + (this.span ? this.leafSeries.total(index, this.span) : width);
      entry.own = Math.max(entry.own, entry.exact);
      entry.total = Math.max(entry.total, entry.own);
    });
    return [...byName.values()].filter((entry) => entry.total).sort((a, b) => b.total - a.total);
  }

  drawTop() {
    const whole = this.focus.width, rows = this.functions(), most = highest(rows.map((row) => row.own));
    const mark = (row) => element("button", { className: "name", onclick: () => {
      this.search.value = row.name;
      this.drawFrames();
      this.matched.scrollIntoView({ block: "nearest" });
    } }, row.name);
    this.top.replaceChildren(
      element("h3", {}, `Top functions, as shares of the ${this.amount(whole)}${this.focus.depth ? ` of ${this.focus.name}` : ""}`),
      table(this.isOffCpu ? "waiting-functions" : "functions", [
        { ...text("Function", (row) => row.name), show: mark },
        text("Where", (row) => (row.side ? SIDES[row.side][0] : "\u2013"), "medium"),
        { title: "", kind: "picture wide", show: (row) => element("div", {
          className: "bar", style: { width: `${(100 * row.own) / (most || 1)}%`, background: `rgb(${SIDES[row.side][1]})` } }) },
        share("Own", (row) => row.own / whole),
        share("With callees", (row) => row.total / whole),
      ], rows, "Own", 8));
  }
}
