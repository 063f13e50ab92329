// Draws page.html from the reports in it. Their text reaches the page only as text nodes.
"use strict";

const COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#7b3294"];
const FILE_FLAGS = ["json", "csv", "config"];
const SIZE_FLAGS = ["msg_size", "req_size", "resp_size", "incast_req_size", "incast_resp_size"];
const LOAD_FLAGS = ["rate", "window_size", "concurrency", "batch_size"];

const reports = JSON.parse(document.getElementById("reports").textContent);
const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)];
const format = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const bytes = (size) =>
  size >= 2 ** 20 ? `${plain(size / 2 ** 20)} MiB` : size >= 1024 ? `${plain(size / 1024)} KiB` : `${plain(size)} B`;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function table(headings, rows, isNumber = () => false) {
  const row = (tag, cells) =>
    element("tr", "", ...cells.map((cell, column) => element(tag, isNumber(column) ? "number" : "", cell)));
  return element("table", "", row("th", headings), ...rows.map((cells) => row("td", cells)));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return groups;
}

function median(values) {
  const sorted = values.filter(Number.isFinite).sort((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

const setting = (report, name) => report.config[name]?.value;
const asTyped = (value) => (typeof value === "boolean" ? (value ? "on" : "off") : value);
const isGiven = (entry) => ["flag", "file", "env"].includes(entry.source);

// The flags that someone set, and that tell these runs apart.
function variedAmong(runs) {
  const given = runs.flatMap((run) => Object.keys(run.config).filter((name) => isGiven(run.config[name])));
  return distinct(given).filter(
    (name) => !FILE_FLAGS.includes(name) && distinct(runs.map((run) => setting(run, name))).length > 1,
  );
}

const variedIn = new Map(
  [...groupBy(reports, (report) => report.workload)].map(([workload, runs]) => [workload, variedAmong(runs)]),
);
const workloads = [...variedIn.keys()];

function flagsOf(report, except = []) {
  return variedIn
    .get(report.workload)
    .filter((name) => !except.includes(name) && (setting(report, name) ?? null) !== null)
    .map((name) => `${name}=${asTyped(setting(report, name))}`)
    .join(" ");
}

const labelOf = (report) =>
  workloads.length > 1 ? `${report.workload} ${flagsOf(report)}`.trim() : flagsOf(report) || report.workload;

// A cell is the repetitions of one set of flags.
const isClean = (report) => (report.errors ?? []).length === 0;
const cells = [...groupBy(reports, labelOf)].map(([label, runs]) => {
  const clean = runs.filter(isClean);
  const of = (figure) => median((clean.length > 0 ? clean : runs).map((run) => figure(run.results, run)));
  return {
    label,
    runs,
    first: clean[0] ?? runs[0],
    isClean: clean.length > 0,
    rate: of((results) => results.rpcs_per_second),
    goodput: of((results) => results.goodput_gbps),
    p50: of((results) => results.latency_us?.p50),
    p99: of((results) => results.latency_us?.p99),
    bareRate: of((_, run) => run.baseline?.rpcs_per_second),
    offered: of((results) => results.overload?.offered_per_second),
    refused: of((results) => results.overload?.refused_per_second),
    missed: of((results) => results.overload?.missed_deadline_per_second),
  };
});
const measured = cells.filter((cell) => cell.isClean);

// An axis is logarithmic if its values are positive and far apart.
function axis(title, values, { label = format, fromZero = true, ticksAtValues = false } = {}) {
  const least = values.reduce((a, b) => Math.min(a, b), Infinity);
  const isLog = least > 0 && values.some((value) => value > 30 * least);
  const isRound = (value) => /^[1]e/.test(value.toExponential());
  const spots = distinct(values).sort((a, b) => a - b);
  const atValues = ticksAtValues && spots.length <= 16;
  return {
    type: isLog ? "logarithmic" : "linear",
    beginAtZero: fromZero && !isLog && !atValues,
    title: { display: true, text: title },
    ticks: { callback: (value) => label(value), maxRotation: 0 },
    afterBuildTicks(scale) {
      if (atValues) scale.ticks = spots.map((value) => ({ value }));
      else if (isLog) scale.ticks = scale.ticks.filter((tick) => isRound(tick.value));
    },
  };
}

let charts = [];

// Each of `lines` is {label, points: [{x, y}], color?, dashed?}. `x` and `y` are arguments of axis().
function plot(title, lines, x, y, { dots = true } = {}) {
  const datasets = lines
    .map((line, index) => {
      const shade = line.color ?? index;
      return {
        label: line.label,
        data: line.points.filter((point) => Number.isFinite(point.x) && Number.isFinite(point.y)),
        borderColor: COLORS[shade % COLORS.length],
        backgroundColor: COLORS[shade % COLORS.length],
        borderDash: line.dashed ? [6, 4] : shade >= COLORS.length ? [2, 3] : [],
        borderWidth: 2,
        pointRadius: dots || line.points.length === 1 ? 3 : 0,
        showLine: true,
        clip: 6,
      };
    })
    .filter((dataset) => dataset.data.length > 0);
  if (datasets.length === 0) return;
  const points = datasets.flatMap((dataset) => dataset.data);
  const canvas = element("canvas", "");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", title);
  const frame = element("div", "plot", canvas);
  frame.style.height = `${290 + 12 * datasets.length}px`;
  byId("charts").append(element("section", "", element("h3", "", title), frame));
  const legend = { position: "bottom", labels: { boxWidth: 18, boxHeight: 1 } };
  const scales = {
    x: axis(x[0], points.map((point) => point.x), x[1]),
    y: axis(y[0], points.map((point) => point.y), y[1]),
  };
  const options = { animation: false, maintainAspectRatio: false, scales, plugins: { legend } };
  charts.push(new Chart(canvas, { type: "scatter", data: { datasets }, options }));
}

// One line for each group of cells that differ only in `flags`. Beside real lines, a cell that
// belongs to none is left out.
function linesAcross(own, flags, pointOf, order = (cell) => pointOf(cell).x) {
  const lines = [...groupBy(own, (cell) => flagsOf(cell.first, flags))].map(([label, group]) => ({
    label: label || group[0].first.workload,
    points: group.sort((a, b) => order(a) - order(b)).map(pointOf),
  }));
  const long = lines.filter((line) => line.points.length > 1);
  return long.length > 0 ? long : lines;
}

// `own` are the cells of one workload, `varied` its flags, and `titled` names a chart of it.
function plotByFlags(own, varied, titled) {
  const rate = ["RPCs/s"];
  const goodput = ["goodput (Gbit/s)", { label: plain }];
  const sizeOf = (cell) => Math.max(...SIZE_FLAGS.map((name) => setting(cell.first, name) ?? -Infinity));
  const size = ["the larger of request and response", { label: bytes, ticksAtValues: true }];
  const bySize = (figure) => linesAcross(own, SIZE_FLAGS, (cell) => ({ x: sizeOf(cell), y: cell[figure] }));
  const isNumber = (name) => own.some((cell) => Number.isFinite(setting(cell.first, name)));
  const others = varied.filter((name) => !SIZE_FLAGS.includes(name) && isNumber(name));
  if (others.length === 0 || distinct(own.map(sizeOf)).length > 1) {
    plot(titled("Rate by size"), bySize("rate"), size, rate);
    plot(titled("Bandwidth by size"), bySize("goodput"), size, goodput);
    plot(titled("Median latency by size"), bySize("p50"), size, ["p50 (µs)", { label: plain }]);
  }
  for (const name of others) {
    const by = (figure) => linesAcross(own, [name], (cell) => ({ x: setting(cell.first, name), y: cell[figure] }));
    const x = [name, { ticksAtValues: true }];
    if (own.every((cell) => sizeOf(cell) > 4096)) plot(titled(`Bandwidth by --${name}`), by("goodput"), x, goodput);
    else plot(titled(`Rate by --${name}`), by("rate"), x, rate);
  }
}

function plotLatencyAgainstLoad(own, varied, titled) {
  const knob = LOAD_FLAGS.find((name) => varied.includes(name));
  if (knob === undefined && own.length > 4) return;
  // A rate of 0 is a closed loop, which is the highest load.
  const load = (cell) => setting(cell.first, knob) || Number.MAX_VALUE;
  const lines = ["p50", "p99"].flatMap((figure) =>
    linesAcross(own, [knob], (cell) => ({ x: cell.rate, y: cell[figure] }), load)
      .map((line, color) => ({ ...line, color, label: `${line.label}, ${figure}`, dashed: figure === "p99" })),
  );
  plot(titled("Latency against load"), lines, ["completed RPCs/s"], ["latency (µs)", { label: plain }]);
}

function plotGoodputAgainstLoad(own, titled) {
  const overloaded = own.filter((cell) => setting(cell.first, "expect_overload"));
  const lines = linesAcross(overloaded, ["rate"], (cell) => ({ x: cell.offered, y: cell.rate }));
  plot(titled("Goodput against offered load"), lines, ["offered RPCs/s"], ["RPCs/s answered in time"]);
}

function tailOf(report) {
  const buckets = report.results.latency_histogram_ns ?? [];
  const total = buckets.reduce((sum, bucket) => sum + bucket[2], 0);
  let slower = total;
  return buckets.map(([lowest, highest, count]) => {
    slower -= count;
    return { x: (lowest + highest) / 2000, y: (slower + count) / total };
  });
}

function draw() {
  for (const chart of charts) chart.destroy();
  charts = [];
  byId("charts").replaceChildren();
  for (const [workload, own] of groupBy(measured, (cell) => cell.first.workload)) {
    const titled = (title) => (workloads.length > 1 ? `${title}: ${workload}` : title);
    plotGoodputAgainstLoad(own, titled);
    plotByFlags(own, variedIn.get(workload), titled);
    plotLatencyAgainstLoad(own, variedIn.get(workload), titled);
  }
  const ticked = cells.filter((cell) => cell.box.checked);
  const lines = (pointsOf) => ticked.map((cell) => ({ label: cell.label, points: pointsOf(cell.first) }));
  const overTime = (figure) =>
    lines((report) => (report.samples ?? []).map((sample) => ({ x: sample.time_seconds, y: figure(sample) })));
  const seconds = ["measured time (s)", { label: plain }];
  const share = ["calls at least this slow", { label: (value) => `${plain(100 * value)}%` }];
  plot("Latency distribution", lines(tailOf), ["latency (µs)", { label: plain, fromZero: false }], share, { dots: false });
  plot("Rate over time", overTime((sample) => sample.rpcs_per_second), seconds, ["RPCs/s"]);
  plot("Latency over time", overTime((sample) => sample.latency_us?.p99), seconds, ["p99 (µs)", { label: plain }]);
  plot("Memory over time", overTime((sample) => sample.rss_bytes / 2 ** 20), seconds, ["resident MiB", { label: plain }]);
}

function showResults() {
  const shown = (value, formatter) => (Number.isFinite(value) ? formatter(value) : "–");
  const step = Math.ceil(measured.length / COLORS.length);
  const optional = { bareRate: "Bare echo", offered: "Offered/s", refused: "Refused/s", missed: "Missed deadline/s" };
  const figures = Object.keys(optional).filter((figure) => cells.some((cell) => Number.isFinite(cell[figure])));
  const rows = cells.map((cell) => {
    cell.box = element("input", "");
    Object.assign(cell.box, { type: "checkbox", checked: cell.isClean && measured.indexOf(cell) % step === 0, onchange: draw });
    const failed = cell.runs.filter((run) => !isClean(run)).length;
    const codes = distinct(cell.runs.flatMap((run) => run.findings.map((finding) => finding.code)));
    return [
      element("label", "", cell.box, ` ${cell.label}`),
      cell.runs.length,
      shown(cell.rate, format),
      ...figures.map((figure) => shown(cell[figure], format)),
      ...[cell.goodput, cell.p50, cell.p99].map((value) => shown(value, plain)),
      element("span", "", element("span", "error", failed > 0 ? `${failed} failed ` : ""), codes.join(", ")),
    ];
  });
  const rates = ["RPCs/s", ...figures.map((figure) => optional[figure])];
  const headings = ["Flags", "Runs", ...rates, "Gbit/s", "p50 (µs)", "p99 (µs)", "Findings"];
  byId("results").append(table(headings, rows, (column) => column > 0 && column < headings.length - 1));
}

function showFindings() {
  for (const cell of cells) {
    const errors = distinct(cell.runs.flatMap((run) => run.errors ?? []));
    const findings = groupBy(cell.runs.flatMap((run) => run.findings), (finding) => finding.code);
    const items = [
      ...errors.map((error) => element("li", "error", error)),
      ...[...findings].map(([code, [finding]]) => element("li", "", element("code", "", code), ` ${finding.message}`)),
    ];
    if (items.length > 0) byId("findings").append(element("h3", "", cell.label), element("ul", "", ...items));
  }
  if (!byId("findings").hasChildNodes()) byId("findings").append("None.");
}

function configurationOf(report) {
  const settings = Object.entries(report.config)
    .sort(([, a], [, b]) => isGiven(b) - isGiven(a))
    .map(([name, entry]) => [name, asTyped(entry.value) ?? "–", entry.source]);
  const facts = report.processes.map((process) => {
    const rows = ["host", "build", "transport"].flatMap((part) =>
      Object.entries(process[part]).map(([name, value]) => [`${part}.${name}`, value ?? "–"]));
    process.threads.forEach((thread, index) => {
      const own = Object.entries(thread.config ?? {}).map(([name, value]) => `${name}=${asTyped(value)}`);
      const seat = `CPU ${thread.cpu ?? "–"}, NUMA node ${thread.cpu_numa_node ?? "–"}`;
      rows.push([`thread ${index}`, [seat, ...own].join(", ")]);
    });
    return table([`Process ${process.id}`, "Value"], rows);
  });
  return element("div", "columns", table(["Setting", "Value", "Source"], settings), element("div", "", ...facts));
}

function showConfiguration() {
  for (const cell of cells) {
    const details = element("details", "", element("summary", "", cell.label));
    const fill = () => details.children.length === 1 && details.append(configurationOf(cell.first));
    details.ontoggle = fill;
    details.open = cell === cells[0];
    if (details.open) fill();
    byId("configuration").append(details);
  }
}

const hosts = distinct(reports.flatMap((report) => report.processes.map((process) => process.host.hostname)));
byId("overview").textContent =
  `${reports.length} ${reports.length === 1 ? "run" : "runs"} of ${workloads.join(", ")}` +
  (hosts.length > 0 ? ` on ${hosts.join(", ")}` : "") +
  (reports.some((report) => report.network) ? ". Runs on the sim transport are in simulated time." : ".");
showResults();
showFindings();
showConfiguration();
draw();
