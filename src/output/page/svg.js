// Zoom and search for the flame graph that is an SVG file. Without scripts it is a plain picture.
"use strict";
const MARGIN = 12, LETTER_PX = 7.3, ROW_PX = 19, CONTROLS_Y = 56;
const picture = document.documentElement, fullWidth = picture.viewBox.baseVal.width - 2 * MARGIN;
const all = { name: "all", depth: -1, start: 0, samples: Number(picture.dataset.total) };

function make(namespace, tag, attributes, parent) {
  const made = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return parent.appendChild(made);
}

const frames = [...document.querySelectorAll("g[data-at]")].map((group) => {
  const [depth, start, samples] = group.dataset.at.split(" ").map(Number);
  const box = group.querySelector("rect"), title = group.firstChild.textContent;
  const label = group.querySelector("text") ??
    make(picture.namespaceURI, "text", { y: Number(box.getAttribute("y")) + ROW_PX - 6 }, group);
  const name = title.slice(0, title.lastIndexOf(" ("));
  return { group, box, label, name, depth, start, samples, fill: box.getAttribute("fill") };
});

const HTML = "http://www.w3.org/1999/xhtml";
const controls = make(HTML, "div", { style: "display:flex;gap:10px;align-items:center;font:13px system-ui,sans-serif" },
  make(picture.namespaceURI, "foreignObject", { x: MARGIN, y: CONTROLS_Y, width: fullWidth, height: 30 }, picture));
const search = make(HTML, "input", { type: "search", placeholder: "Search functions", "aria-label": "Search functions" }, controls);
const reset = make(HTML, "button", {}, controls);
const summary = make(HTML, "span", { id: "summary", "aria-live": "polite", style: "white-space:nowrap" }, controls);
let zoomed = all;

// Names often differ only at their end, so the middle goes.
function fit(name, widthPx) {
  const letters = [...name], room = Math.floor((widthPx - 6) / LETTER_PX), tail = room < 6 ? 0 : Math.floor(room / 3);
  if (letters.length <= room) return name;
  return room < 3 ? "" : `${letters.slice(0, room - 1 - tail).join("")}\u2026${letters.slice(letters.length - tail).join("")}`;
}

// A match inside another one counts once.
function matchedShare(whole) {
  let total = 0, covered = whole.start;
  for (const frame of frames.filter((each) => each.matches)) {
    const end = Math.min(frame.start + frame.samples, whole.start + whole.samples);
    total += Math.max(0, end - Math.max(frame.start, covered));
    covered = Math.max(covered, end);
  }
  return `${((100 * total) / (whole.samples || 1)).toFixed(1)}%`;
}

function draw() {
  const query = search.value.trim().toLowerCase(), end = zoomed.start + zoomed.samples;
  for (const frame of frames) {
    const from = Math.max(frame.start, zoomed.start), to = Math.min(frame.start + frame.samples, end);
    const x = MARGIN + (fullWidth * (from - zoomed.start)) / zoomed.samples, width = (fullWidth * (to - from)) / zoomed.samples;
    frame.matches = query !== "" && frame.name.toLowerCase().includes(query);
    frame.group.style.display = width > 0 ? "" : "none";
    if (width <= 0) continue;
    frame.box.setAttribute("x", x);
    frame.box.setAttribute("width", width > 3 ? width - 1 : width);
    frame.box.setAttribute("fill", query && !frame.matches ? "#e9ebef" : frame.fill);
    frame.label.setAttribute("x", x + 3);
    frame.label.textContent = fit(frame.name, width);
    frame.group.setAttribute("tabindex", frame.label.textContent ? 0 : -1);
  }
  reset.disabled = zoomed === all;
  summary.textContent = !query && zoomed === all ? "Click a frame to zoom."
    : !query ? `${fit(zoomed.name, 600)}: ${((100 * zoomed.samples) / all.samples).toFixed(1)}% of all`
    : `Matches: ${matchedShare(all)} of all${zoomed === all ? "" : `, ${matchedShare(zoomed)} of ${fit(zoomed.name, 400)}`}`;
}

function zoom(frame) {
  zoomed = frame;
  draw();
}

for (const frame of frames) {
  frame.group.style.cursor = "pointer";
  frame.group.onclick = () => zoom(frame);
  frame.group.addEventListener("keydown", (event) => event.key === "Enter" && zoom(frame));
}
reset.textContent = "Reset zoom";
reset.onclick = () => zoom(all);
search.oninput = draw;
addEventListener("keydown", (event) => event.key === "Escape" && event.target !== search && zoom(all));
draw();
