// The exits, by their reason.

// All rows share one axis, with a bar for each power of two.
function histogramColumn(rows) {
  const bucketsOf = (row) => present(row.histogram.split(" ")).map((word) => word.split(":").map(Number));
  const power = ([fromNs]) => Math.floor(Math.log2(Math.max(fromNs, 1)));
  const powers = rows.flatMap((row) => bucketsOf(row).map(power));
  const last = highest(powers), first = last - highest(powers.map((at) => last - at));
  const show = (row) => {
    const counts = new Array(last - first + 1).fill(0);
    for (const bucket of bucketsOf(row)) counts[power(bucket) - first] += bucket[1];
    return element("div", { className: "histogram" }, counts.map((number, at) => element("span", {
      tip: () => `${duration(2 ** (first + at))} to ${duration(2 ** (first + at + 1))}: ${count(number)} exits`,
    }, element("i", { style: { height: number ? `max(1px, ${(100 * number) / highest(counts)}%)` : "0" } }))));
  };
  return { title: `Latency, ${duration(2 ** first)} to ${duration(2 ** (last + 1))}`, kind: "picture wide", show };
}

function exitsOfSpan(vm, span) {
  return [...groupBy(ofVm(overTime.exits.rows, vm), (row) => row.name)].map(([name, rows]) => {
    const sums = rows.map((row) => overTime.exits.sums(row, span)), all = (key) => sums.map((each) => each[key]);
    return { name, count: sum(all("count")), time_ns: sum(all("time_ns")), max_ns: highest(all("max_ns")) };
  }).filter((row) => row.count);
}

function drawExits(vm, span) {
  const rows = span ? exitsOfSpan(vm, span) : vm ? ofVm(data.exits_by_vm.rows, vm) : data.exits.rows;
  const total = sum(rows.map((row) => row.time_ns));
  const time = (title, key, kind) => figure(title, (row) => row[key], duration, kind);
  if (!rows.length) return none("No exit began and ended in this time.");

  return [
    hint("An exit lasts until the next entry, so its time includes sleeping and waiting for a CPU." +
      (span ? " Percentiles and histograms are not kept for spans." : "")),
    table("exits", [
      text("Reason", (row) => row.name),
      figure("Count", (row) => row.count, count),
      time("Time", "time_ns"),
      share("Of exits' time", (row) => row.time_ns / total, "medium"),
      span ? figure("Mean", (row) => row.time_ns / row.count, duration) : [histogramColumn(rows), time("p50", "p50_ns"), time("p99", "p99_ns")],
      time("Max", "max_ns", span ? "" : "medium"),
    ], rows, "Count"),
  ];
}
