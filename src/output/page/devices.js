// Disks and network interfaces, by their guests' own statistics and by what the host sees.
const seriesNameOf = (device) => `${device.device} ${device.controller ?? ""}`;

// A stacked device, such as one of device-mapper, has no controller, and would count twice.
function deviceCharts(vm) {
  const source = overTime.devices, charted = new Set(chartedRows(source, vm));
  if (!charted.size) return [];
  const rowsOf = (kind) => data.io.devices.filter((device) => device.kind === kind && device.controller)
    .map((device) => source.find(device, 0, seriesNameOf(device))).filter((row) => charted.has(row));
  const disks = rowsOf("disk"), requests = source.steps(disks, "millirequests").map((parts) => parts / 1000);
  const latencies = source.steps(disks, "wait_ns").map((ns, at) => (requests[at] ? ns / requests[at] : 0));
  return [
    peakChart("Disk requests", source.stepNs, [["", "vmm", ratesOf(requests, source.stepNs, false)]], (value) => `${rate(value)} a second`),
    peakChart("Mean disk latency", source.stepNs, [["", "throttled", latencies]], duration),
    rateChart("Network traffic", "net", source, rowsOf("net"), "bytes", bytes),
  ];
}

// Only the guests' statistics are kept over time, so a span has only the devices that have those.
function devicesOfSpan(devices, span) {
  return devices.filter((device) => device.requests !== null)
    .flatMap((device) => overTime.devices.narrowed(device, span, 0, seriesNameOf(device)))
    .map((row) => ({
      ...row, requests: row.millirequests / 1000, span_ns: lengthNsOf(span),
      mean_ns: row.kind === "disk" && row.millirequests ? (1000 * row.wait_ns) / row.millirequests : null,
      max_in_flight: row.kind === "disk" ? row.max_in_flight : null,
    }));
}

function drawDevices(vm, span) {
  const devices = ofVm(data.io.devices, vm), rows = span ? devicesOfSpan(devices, span) : devices;
  if (!devices.length) return none("No disk or network interface was found, and no doorbell rang.");
  if (!rows.length) return hint("What the host sees of devices is not kept for spans.");

  return [
    hint(span ? "A reading of a guest's statistics that reaches beyond the span counts in proportion. Busy time, doorbells, interrupts and backends are not kept for spans."
      : "Requests and latency are the guests' own statistics. The backend is the host's thread that a doorbell wakes."),
    table("devices", [
      VM_COLUMN, text("Device", (row) => row.device), text("Kind", (row) => row.kind, "wide"),
      figure("Requests", (row) => row.requests, count),
      figure("Per second", (row) => (row.span_ns ? (1e9 * row.requests) / row.span_ns : null), rate, "wide"),
      figure("Bytes", (row) => row.bytes, bytes, "medium"),
      figure("Latency", (row) => row.mean_ns, duration),
      span ? figure("Most in flight", (row) => row.max_in_flight, count) : [
        figure("In flight", (row) => row.in_flight, (mean) => mean.toFixed(2), "wide"),
        figure("Busy", (row) => row.busy_percent, (busy) => percent(busy, 100)),
        figure("Doorbells", (row) => row.kicks, count, "medium"),
        figure("Interrupts", (row) => row.interrupts, count, "wide"),
        text("Backend", (row) => row.backend ?? "\u2013", "medium"),
      ],
    ], rows, "Requests"),
  ];
}
