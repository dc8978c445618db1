// The flame graph. Its nodes come root first, each followed by its children.
const SIDES = [
  ["VM or task", [203, 208, 216]],
  ["host kernel", [122, 170, 230]], ["host user", [134, 208, 200]],
  ["guest kernel", [240, 146, 88]], ["guest user", [240, 206, 96]],
];
const ROW_PX = 20, MIN_FRAME_PX = 0.5, MIN_LABEL_PX = 26;

class Flame {
  constructor({ event, unit, samples, cut_stacks: cutStacks, min_samples: minSamples, names, nodes }) {
    this.unit = unit;
    this.root = { name: "all", side: 0, depth: 0, start: 0, samples };
    this.nodes = [this.root, ...nodes.map(([name, side, depth, start, width]) =>
      ({ name: names[name], side, depth: depth + 1, start, samples: width }))];
    this.base = this.focus = this.root;
    this.hint = `${count(samples)} ${unit} of ${event}. Click a frame to zoom.` +
      (cutStacks ? ` ${percent(cutStacks, samples)} of the stacks end before their outermost frame, and stand under [cut].` : "") +
      (minSamples > 1 ? ` Frames with fewer than ${minSamples} ${unit} are left out.` : "");

    drawLegend(find("#flame .legend"), SIDES.slice(1).map(([name, rgb]) => [name, `rgb(${rgb})`]));
    find("#search").oninput = () => this.draw();
    find("#reset").onclick = () => this.zoom(this.base);
    addEventListener("resize", () => this.draw());
  }

  choose(vm) {
    this.base = vm ? this.nodes.find((node) => node.depth === 1 && node.name === vm.label) : this.root;
    this.zoom(this.base);
  }

  zoom(node) {
    this.focus = node;
    this.draw();
  }

  frame(node, matches) {
    const outer = node.depth < this.focus.depth;
    const left = outer ? 0 : (node.start - this.focus.start) / this.focus.samples;
    const share = outer ? 1 : node.samples / this.focus.samples;
    const shade = ([...node.name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0) % 25) - 12;
    return element("div", {
      className: `frame${outer ? " outer" : ""}${matches(node) ? " match" : ""}`,
      onclick: () => this.zoom(node),
      tip: () => `${node.name}\n${SIDES[node.side][0]}: ${count(node.samples)} ${this.unit}, ` +
        percent(node.samples, this.base.samples),
      style: {
        left: `${100 * left}%`, width: `${100 * share}%`, top: `${ROW_PX * (node.depth - this.base.depth)}px`,
        background: `rgb(${SIDES[node.side][1].map((value) => value + shade)})`,
      },
    }, share * this.width >= MIN_LABEL_PX ? node.name : "");
  }

  // A match inside another one counts once.
  matchedSamples(nodes, matches) {
    let total = 0, covered = 0;
    for (const node of nodes) {
      if (node.depth < this.focus.depth || node.start < covered || !matches(node)) continue;
      total += node.samples;
      covered = node.start + node.samples;
    }
    return total;
  }

  draw() {
    const place = find("#flame .frames"), focus = this.focus;
    const query = find("#search").value.toLowerCase();
    const matches = (node) => query !== "" && node.name.toLowerCase().includes(query);
    const nodes = !focus ? [] : this.nodes.filter((node) => node.depth >= this.base.depth &&
      node.start < focus.start + focus.samples && focus.start < node.start + node.samples);
    this.width = place.clientWidth;
    const shown = nodes.filter((node) => (node.samples / focus.samples) * this.width >= MIN_FRAME_PX);

    place.replaceChildren(...shown.map((node) => this.frame(node, matches)));
    place.style.height = `${ROW_PX * highest(shown.map((node) => node.depth - this.base.depth + 1))}px`;
    place.classList.toggle("searching", query !== "");
    find("#reset").disabled = focus === this.base;
    find("#flame .hint").textContent = focus ? this.hint : "This VM has no samples, or too few to draw.";
    find("#matched").textContent = query && focus
      ? `${percent(this.matchedSamples(nodes, matches), focus.samples)} match` : "";
  }
}
