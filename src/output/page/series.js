// Quantities over time, as result/series.h encodes them.
// A span is { from, to } in intervals of the timeline, without `to` itself. No span means all time.
const WHOLE_SHIFT = 7;
const INTERVAL_NS = data.about.interval_ns, DURATION_NS = data.about.duration_ns;

const startNsOf = (span) => (span ? span.from * INTERVAL_NS : 0);
const endNsOf = (span) => (span ? Math.min(span.to * INTERVAL_NS, DURATION_NS) : DURATION_NS);
const lengthNsOf = (span) => endNsOf(span) - startNsOf(span);

// Every interval is a whole number of milliseconds or a binary fraction of one.
const seconds = (ns) => Number((ns / 1e9).toFixed(INTERVAL_NS < 1e6 ? 6 : 3));

class Series {
  constructor({ series, shift }) {
    this.texts = series.split("|");
    this.parsed = [];
    this.shift = shift;
    this.follows = shift < WHOLE_SHIFT;
    this.stepNs = INTERVAL_NS * 2 ** shift;
  }

  // Returns pairs of a step and its value.
  points(number) {
    let step = -1;
    return (this.parsed[number] ??= !this.texts[number] ? [] : this.texts[number].split(" ").map((word) => {
      const [value, at] = word.split(":").map(Number).reverse();
      return [(step = at ?? step + 1), value];
    }));
  }

  total(number, span, isPeak) {
    const values = this.points(number)
      .filter(([step]) => !span || (step << this.shift >= span.from && step << this.shift < span.to))
      .map(([, value]) => value);
    return isPeak ? highest(values) : sum(values);
  }
}

// The rows of a table over time; see analysis/overview/breakdown.h.
class Breakdown extends Series {
  constructor(part) {
    super(part);
    this.rows = part.rows.map((row, index) => ({ ...row, index }));
    this.measures = part.measures.split(" ");
    this.peaks = part.peaks;
    this.isCut = part.is_cut;
    this.byKey = new Map(this.rows.map((row) => [Breakdown.key(row, row.tid, row.name), row]));
  }

  static key(row, tid, name) {
    return JSON.stringify([row.vm_pid, labelOf(row), tid ?? 0, name ?? null]);
  }

  find(row, tid, name) {
    return this.byKey.get(Breakdown.key(row, tid, name));
  }

  sums(row, span) {
    return Object.fromEntries(this.measures.map((measure, at) =>
      [measure, row ? this.total(row.index * this.measures.length + at, span, (this.peaks >> at) & 1) : 0]));
  }

  // Returns a row of a whole table with the figures of a span, or nothing if those were not kept.
  narrowed(whole, span, tid, name) {
    const row = this.find(whole, tid, name);
    return row || !this.isCut ? [{ ...whole, ...this.sums(row, span) }] : [];
  }

  // Returns the sum of some rows in each step.
  steps(rows, measure) {
    const values = new Array(Math.floor(DURATION_NS / this.stepNs) + 1).fill(0);
    for (const row of rows) {
      for (const [step, value] of this.points(row.index * this.measures.length + this.measures.indexOf(measure)))
        values[step] += value;
    }
    return values;
  }
}

const overTime = Object.fromEntries(Object.keys(data).filter((key) => key.endsWith("_over_time"))
  .map((key) => [key.replace("_over_time", ""), new Breakdown(data[key])]));
