// Draws the HTML report from the JSON that html.c embeds in the page.
// Names come from the target and cannot be trusted, so they are only ever set as text, never as markup.
"use strict";

const data = id => JSON.parse(document.getElementById(id).textContent);
const report = data("report");
const KINDS = Object.keys(report.kinds);
const KIND_COLOURS = ["#4c86d6", "#53b8c9", "#e5795a", "#a57ad8", "#6fb36b", "#d6a93c", "#9aa1ab", "#d672a8", "#3fae9b", "#8fa8c8"];
const VIEWS = { live: "gained and still held", alloc: "allocated, freed or not", peak: "held at the peak" };
const scan = report.scan, isOnlyScan = scan && !report.sample_bytes;
const gpu = report.gpu;
const GPU_VIEWS = { gpu: "live", "gpu-alloc": "alloc", "gpu-peak": "peak", ...gpu?.out_of_memory ? { "gpu-oom": "oom" } : {} };
const FLAMES = { ...isOnlyScan ? {} : VIEWS, ...scan ? { holders: "held by objects" } : {} };
for (const [name, measure] of gpu ? Object.entries(GPU_VIEWS) : [])
  FLAMES[name] = `${VIEWS[measure] ?? "held when memory last ran out"} on the GPUs`;
const FINDINGS_AT_FIRST = 6;
const ROWS_AT_A_TIME = 12;
const findings = [...report.findings, ...report.reclaimable];

// Labels. The data has the same keys as the JSON output, and people read these in their place.

const FRAME_LABELS = new Map(Object.entries(report.frame_labels));
const kindLabel = kind => report.kind_labels[kind];
const frameLabel = name => FRAME_LABELS.get(name) ?? name;
const verdictLabel = verdict => verdict === "unsure" ? "inconclusive" : verdict;

// Numbers

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

function unitOf(bytes) {
  let unit = 0;
  while (unit < UNITS.length - 1 && Math.abs(bytes) / 1024 ** unit >= 999.5) unit++;
  return unit;
}

function size(bytes) {
  const unit = unitOf(bytes);
  return `${unit ? (bytes / 1024 ** unit).toPrecision(3) : Math.round(bytes)} ${UNITS[unit]}`;
}

const rate = perSecond => perSecond < 10240 ? `${size(perSecond * 3600)}/h` : `${size(perSecond)}/s`;
const share = (part, whole) => `${(100 * part / whole).toFixed(1)}%`;
const timeUnit = seconds => [[86400, "days"], [3600, "h"], [60, "min"]].find(([n]) => seconds >= 2 * n) ?? [1, "s"];

function duration(seconds) {
  const [length, name] = timeUnit(seconds);
  return `${+(seconds / length).toPrecision(3)} ${name}`;
}

// A series arrives as four numbers for each point: its end in milliseconds, and its low, mean and high bytes.
const points = numbers => d3.range(0, numbers.length, 4).map(at =>
  ({ seconds: numbers[at] / 1000, mean: numbers[at + 2], high: numbers[at + 3] }));
const pointAt = (series, seconds) =>
  series[Math.min(d3.bisector(point => point.seconds).left(series, seconds), series.length - 1)];
const frameText = (name, file, line) =>
  file === null || (line === null && name.startsWith(file)) ? name : `${name} (${file}${line === null ? "" : `:${line}`})`;

// Stacks. Frames and stacks are numbered from 1, and 0 means none. `stacks` has a caller and a frame for each.

const frames = [null, ...data("frames").map(([name, file, line, inLibrary, isNative]) => ({
  name, file, line, isNative, text: frameText(name, file, isNative && !line ? null : line),
  isOwn: file !== null && !inLibrary && !file.startsWith("<"),
}))];
const stacks = data("stacks");
const entryNumbers = data("entries");
const allEntries = d3.range(0, entryNumbers.length, 8).map(at => {
  const [root, stack, blamed, kind, live, alloc, peak, oom] = entryNumbers.slice(at, at + 8);
  return { root, stack, blamed, kind, live, alloc, peak, oom };
});
// The kinds of GPU memory are numbered after the kinds of host memory.
const entries = allEntries.filter(entry => entry.kind < KINDS.length);
const gpuEntries = allEntries.filter(entry => entry.kind >= KINDS.length);

function innermostFirst(stack) {
  const list = [];
  for (; stack; stack = stacks[2 * stack - 2]) list.push(frames[stacks[2 * stack - 1]]);
  return list;
}

// Verdicts

function showHeader() {
  document.title = `${report.job.name ?? "Several jobs"}: pyheapbpf`;
  d3.select("#origin").text([report.job.host, report.time.replace("T", " ").replace(/\..*/, " UTC")]
    .filter(Boolean).join(" · "));
  d3.select("#headline").text(report.headline);
  d3.select("#outlook").text(report.outlook).classed("growing", report.growth_bytes_per_second > 0);
  d3.select("#oom-kill").text(report.oom_kill?.detail ?? "");
  const losses = Object.entries(report.losses).filter(([, count]) => count)
    .map(([name, count]) => `Lost ${count.toLocaleString("en")} ${name}, so some figures may be off.`);
  d3.select("#caveats").selectAll("li").data([...scan?.caveats ?? [], ...losses, ...report.caveats]).join("li").text(text => text);
  d3.select("#breakdown").text(`Breakdown of ${report.breakdown}.\n${report.run_statistics}`);
  d3.select("#theme").on("click", () => {
    const style = document.documentElement.style;
    const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
  });
}

function drawCurve(parent, series, measure) {
  const width = 130, height = 34;
  const x = d3.scaleLinear([0, series.at(-1).seconds], [0, width]);
  const y = d3.scaleLinear(d3.extent(series, point => point[measure]), [height, 0]);
  const area = d3.area(point => x(point.seconds), height, point => y(point[measure]));
  const svg = parent.append("svg").attr("width", width).attr("height", height).attr("aria-hidden", true);
  svg.append("path").attr("d", area(series));
  svg.append("path").attr("d", area.lineY1()(series));
}

function rateText(finding) {
  if (finding.verdict === "growing") return rate(finding.bytes_per_second);
  if (finding.verdict === "unsure") return `watch for ${duration(finding.watch_seconds)}`;
  if (finding.verdict === "spike") return finding.spikes > 1 ? `${finding.spikes} times` : "once";
  return "";
}

function showFinding(list, finding, curve) {
  const row = list.append("article").attr("class", `finding ${finding.verdict}`);
  row.append("span").attr("class", "verdict").text(verdictLabel(finding.verdict));
  const figures = row.append("div");
  const isGain = finding.verdict === "growing" || finding.verdict === "unsure";
  const amount = figures.append("div").attr("class", "size").text(`${isGain ? "+" : ""}${size(finding.bytes)} `);
  if (finding.bytes_error >= finding.bytes / 200)
    amount.append("small").text(`±${+(finding.bytes_error / 1024 ** unitOf(finding.bytes)).toPrecision(2)}`);
  figures.append("small").text(rateText(finding));
  drawCurve(row, points(curve), finding.verdict === "spike" ? "high" : "mean");

  const about = row.append("div"), library = finding.library;
  const place = about.append("button").attr("class", "place").attr("title", "Show its stacks")
    .on("click", () => findInStacks(finding));
  if (finding.file !== null) place.append("b").text(`${finding.file}:${finding.line} `);
  place.append("span").text(finding.function === null ? kindLabel(finding.kind) : frameLabel(finding.function));
  const detail = [finding.detail, library && `in ${frameText(library.function, library.file, library.line)}`];
  about.append("small").text(detail.filter(Boolean).map(text => ` · ${text}`).join(""));
  if (finding.source) about.append("code").attr("title", finding.source).text(finding.source);
  if (finding.native.length) {
    const calls = finding.native.map(frame => frame.function).reverse();
    about.append("div").append("small").attr("title", calls.join("\n"))
      .text((calls.length > 3 ? [calls[0], "…", ...calls.slice(-2)] : calls).join(" → "));
  }
  if (finding.held_by) about.append("div").attr("class", "remedy")
    .text(`${finding.held_share < 0.9 ? `${Math.round(100 * finding.held_share)}% ` : ""}held by ${finding.held_by}`);
  if (finding.remedy) about.append("div").attr("class", "remedy").text(`→ ${finding.remedy}`);
}

// Shows `count` findings: the first of each verdict except "unsure", and then the largest of the others.
function showFindings(id, findings, curves, count = FINDINGS_AT_FIRST) {
  const isFirst = (finding, index) => finding.verdict !== findings[index - 1]?.verdict && finding.verdict !== "unsure";
  const chosen = new Set(d3.sort(findings.keys(), i => !isFirst(findings[i], i), i => -findings[i].bytes).slice(0, count));
  const list = d3.select(`#${id}`).text("");
  findings.forEach((finding, index) => chosen.has(index) && showFinding(list, finding, curves[index]));
  if (!findings.length) list.append("p").text("No line gained or held enough memory to report.");
  d3.select(`#all-${id}`).property("hidden", findings.length <= count)
    .text(`Show all ${findings.length}`).on("click", () => showFindings(id, findings, curves, findings.length));
}

function showGpus() {
  d3.select("#verdicts").text("Host memory");
  d3.select("#gpu-headline").text(gpu.headline);
  d3.select("#out-of-memory").text(gpu.out_of_memory?.detail ?? "");
  if (gpu.devices.length) d3.select("#devices").text([...gpu.devices.map(it => it.detail), gpu.breakdown].join("\n"));
  showFindings("gpu-findings", gpu.findings, gpu.curves);
}

// Holders

function showSourceLine(list, label, line) {
  list.append("dt").text(label);
  const place = list.append("dd");
  if (line.file !== null) place.append("b").text(`${line.file}:${line.line} `);
  place.append("span").text(frameLabel(line.function));
  if (line.source) place.append("code").text(line.source);
}

function showLeak(leak) {
  const entry = d3.select("#leaks").append("article").attr("class", "leak");
  const name = leak.holder ?? (leak.kind ? kindLabel(leak.kind) ?? leak.kind : "Python objects");
  entry.append("h3").text(leak.bytes_per_second ? `${rate(leak.bytes_per_second)} ${name}` : name);
  entry.append("small").text([`+${size(leak.bytes)}`, leak.detail].filter(Boolean).join(" · "));
  const list = entry.append("dl");
  if (leak.kept_at?.how === "stored") showSourceLine(list, "kept at", leak.kept_at);
  if (leak.resources[0]?.created_at) showSourceLine(list, "created at", leak.resources[0].created_at);
  if (leak.kept_at_detail) list.append("dt").text("no keeping line"), list.append("dd").text(leak.kept_at_detail);
  const mainLines = leak.allocated_at.filter(line => line.bytes >= leak.allocated_at[0].bytes / 4);
  mainLines.forEach((line, index) => showSourceLine(list, index ? "and at" : "allocated at", line));
  if (leak.pinned_bytes) list.append("dt").text("also pins"), list.append("dd").text(`${size(leak.pinned_bytes)} of freed heap`);
  if (leak.remedy) entry.append("p").attr("class", "remedy").text(leak.remedy);
}

function showCgroup(cgroup) {
  const section = d3.select("#cgroups");
  const sharing = cgroup.is_shared && `the job uses about ${size(cgroup.job_bytes)}, and other processes ${size(cgroup.other_bytes)}`;
  section.append("p").attr("class", "aside")
    .text([cgroup.directory, cgroup.limit_bytes ? `limit ${size(cgroup.limit_bytes)}` : "no limit", sharing].filter(Boolean).join(" · "));
  for (const part of Object.values(cgroup.parts).filter(part => part?.timeline.some(Boolean))) {
    const row = section.append("article").attr("class", "cgroup-part");
    row.append("span").text(part.label);
    row.append("b").text(size(part.bytes));
    row.append("small").text(`${part.gained_bytes < 0 ? "" : "+"}${size(part.gained_bytes)}`);
    drawCurve(row, part.timeline.map((mean, at) => ({ seconds: cgroup.timeline_seconds[at], mean })), "mean");
  }
}

function showHolder(holder, index) {
  const row = d3.select("#holders").append("article").attr("class", `finding ${holder.verdict ?? "levelled"}`);
  row.append("span").attr("class", "verdict")
    .text(verdictLabel(holder.verdict) ?? (scan.scans > 1 ? "" : share(holder.bytes, scan.bytes)));
  const figures = row.append("div"), isGain = holder.verdict === "growing" || holder.verdict === "unsure";
  figures.append("div").attr("class", "size").text(isGain ? `+${size(holder.gained_bytes)}` : size(holder.bytes));
  figures.append("small").text(holder.verdict === "growing" ? rate(holder.bytes_per_second) : "");
  if (isGain && report.holder_curves[index]) drawCurve(row, points(report.holder_curves[index]), "mean");
  else row.append("span");

  const about = row.append("div");
  about.append("button").attr("class", "place").attr("title", "Show its reference paths")
    .on("click", () => showInFlame(holder.name.startsWith("[") ? holder.name.split("]")[0] : holder.name.split(".").at(-1), "holders"))
    .append("b").text(holder.name);
  about.append("small").text([holder.detail, isGain && `${size(holder.bytes)} in all`].filter(Boolean).map(text => ` · ${text}`).join(""));
  if (holder.remedy) about.append("div").attr("class", "remedy").text(`→ ${holder.remedy}`);
}

// Shows the first `count` holders, and any that keeps an autograd graph, whose tensors on a GPU are not counted.
function showHolders(count) {
  d3.select("#coverage").text(
    [...(isOnlyScan ? [] : [scan.headline, scan.coverage]), scan.account?.detail, scan.account?.next_step].filter(Boolean).join(" "));
  d3.select("#holders").text("");
  report.holders.forEach((holder, index) => (index < count || holder.autograd_tensors) && showHolder(holder, index));
  d3.select("#more-holders").property("hidden", report.holders.length <= count)
    .text(`Show more of ${report.holders.length}`).on("click", () => showHolders(4 * count));
}

// Timeline

const totalUse = points(report.total);
const layers = KINDS.map((kind, index) =>
  ({ label: kindLabel(kind), colour: KIND_COLOURS[index], series: points(report.kinds[kind]) }))
  .filter(layer => layer.series.some(point => point.high > 0));

function showLegend(seconds) {
  const legend = d3.select("#legend").text("");
  legend.append("span").text(`At ${duration(seconds)}:`);
  for (const { label, colour, series } of [{ label: "total memory use", series: totalUse }, ...layers]) {
    const item = legend.append("span");
    item.append("i").classed("kernel", !colour).style("background", colour);
    item.append("span").text(label);
    item.append("b").text(size(pointAt(series, seconds).mean));
  }
  const extremes = legend.append("span");
  extremes.append("i").style("background", "var(--faint)").style("opacity", .25);
  extremes.append("span").text("short peaks");
}

function stackedMoments() {
  return totalUse.map(({ seconds }) => {
    const here = layers.map(layer => pointAt(layer.series, seconds));
    const tops = [0, ...d3.cumsum(here, point => Math.max(point.mean, 0))];
    return { seconds, tops, highest: tops.at(-1) + (d3.max(here, point => point.high - point.mean) ?? 0) };
  });
}

function drawTimeline() {
  const svg = d3.select("#timeline").text(""), moments = stackedMoments(), end = totalUse.at(-1).seconds;
  const width = d3.select("#legend").node().clientWidth, height = 250, left = 66, bottom = height - 22;
  const [least, most] = d3.extent([0, 1024, ...moments.map(moment => moment.highest), ...totalUse.map(point => point.mean)]);
  const unit = unitOf(Math.max(most, -least)), [tickSeconds, tickName] = timeUnit(end);
  const xTicks = d3.scaleLinear([0, end / tickSeconds], [left, width - 16]);
  const yTicks = d3.scaleLinear([least / 1024 ** unit, most / 1024 ** unit], [bottom, 12]).nice(5);
  const x = point => xTicks(point.seconds / tickSeconds), y = bytes => yTicks(bytes / 1024 ** unit);
  const band = (lower, upper) => d3.area(x, moment => y(lower(moment)), moment => y(upper(moment)));

  svg.attr("width", width).attr("height", height);
  svg.append("g").attr("transform", `translate(${left},0)`)
    .call(d3.axisLeft(yTicks).ticks(5).tickSize(left + 16 - width).tickFormat(value => `${value} ${UNITS[unit]}`));
  svg.append("g").attr("transform", `translate(0,${bottom})`)
    .call(d3.axisBottom(xTicks).ticks(width / 120).tickFormat(value => `${value} ${tickName}`));
  svg.append("path").attr("class", "highest")
    .attr("d", band(moment => moment.tops.at(-1), moment => moment.highest)(moments));
  layers.forEach((layer, index) => svg.append("path").attr("class", "layer").attr("fill", layer.colour)
    .attr("d", band(moment => moment.tops[index], moment => moment.tops[index + 1])(moments)));
  // The total is known only when the page tables are read, so the line joins those readings.
  const lastReading = pointAt(totalUse, end - report.total_age_seconds);
  const readings = totalUse.filter((point, i) => point.mean !== totalUse[i - 1]?.mean || point === lastReading);
  svg.append("path").attr("class", "kernel").attr("d", d3.line(x, point => y(point.mean))(readings));

  const cursor = svg.append("line").attr("class", "cursor").attr("y1", 12).attr("y2", bottom).attr("display", "none");
  svg.on("pointermove", event => {
    const point = pointAt(totalUse, xTicks.invert(d3.pointer(event)[0]) * tickSeconds);
    cursor.attr("display", null).attr("x1", x(point)).attr("x2", x(point));
    showLegend(point.seconds);
  }).on("pointerleave", () => {
    cursor.attr("display", "none");
    showLegend(end);
  });
  showLegend(end);
}

// Flame graph

let view = report.view in FLAMES ? report.view : "gpu", chart = null, defaultStatus = "";

const LIBRARY_COLOUR = "var(--library-frame)", OWN_COLOUR = "var(--own-frame)";
const NATIVE_COLOUR = `color-mix(in srgb, ${KIND_COLOURS[3]} 25%, ${LIBRARY_COLOUR})`;
const leafColour = kind => `color-mix(in srgb, ${KIND_COLOURS[kind % KIND_COLOURS.length]} 60%, var(--panel))`;

// Yields [bytes, frames] for each stack. The frames are [name, colour] pairs, outermost first.
function* stackPaths(view) {
  const measure = GPU_VIEWS[view] ?? view;
  for (const entry of (view in GPU_VIEWS ? gpuEntries : entries).filter(entry => entry[measure])) {
    const path = [...innermostFirst(entry.stack), frames[entry.root]].reverse().filter(Boolean)
      .map(frame => [frame.text, frame.isOwn ? OWN_COLOUR : frame.isNative ? NATIVE_COLOUR : LIBRARY_COLOUR]);
    yield [entry[measure], [...path, [`[${KINDS[entry.kind] ?? `gpu ${entry.kind - KINDS.length}`}]`, leafColour(entry.kind)]]];
  }
}

const referencePaths = data("paths");

function* holderPaths() {
  for (const [text, bytes, gained] of referencePaths) {
    const path = text.split(";").map(name => [name, name.startsWith("[") ? LIBRARY_COLOUR : OWN_COLOUR]);
    if (bytes > gained) yield [bytes - gained, path];
    if (gained) yield [gained, [...path, ["[gained]", leafColour(2)]]];
  }
}

function treeOf(view) {
  const newNode = (name, colour) => ({ name, colour, value: 0, byName: new Map(), children: [] });
  const root = newNode("all", LIBRARY_COLOUR);
  for (const [bytes, path] of view === "holders" ? holderPaths() : stackPaths(view)) {
    let node = root;
    root.value += bytes;
    for (const [name, colour] of path) {
      if (!node.byName.has(name)) node.children.push(node.byName.set(name, newNode(name, colour)).get(name));
      node = node.byName.get(name);
      node.value += bytes;
    }
  }
  return root;
}

const showStatus = text => d3.select("#flame-status").text(text ?? defaultStatus);

function drawFlame() {
  const tree = treeOf(view), holder = d3.select("#flame").text("");
  const total = `${size(tree.value)} ${FLAMES[view]}.`;
  d3.selectAll("#views button").attr("aria-pressed", name => name === view);
  chart = null;
  defaultStatus = `Nothing was ${FLAMES[view]}.`;
  showStatus();
  if (!tree.value) return;
  chart = flamegraph.default().width(holder.node().clientWidth).cellHeight(22).inverted(true).minFrameSize(2)
    .transitionDuration(0).resetHeightOnZoom(true).sort((a, b) => b.data.value - a.data.value)
    .setColorMapper(node => node.highlight ? "var(--match)" : node.data.colour)
    .setLabelHandler(node => `${size(node.data.value)}, ${share(node.data.value, tree.value)}: ${node.data.name}`)
    .setDetailsHandler(showStatus)
    .setSearchMatch((node, term) => term && node.data.name.toLowerCase().includes(term.toLowerCase()))
    .setSearchHandler((matches, bytes) => {
      defaultStatus = d3.select("#search").property("value")
        ? `${total} Under the frames that match: ${size(bytes)}, ${share(bytes, tree.value)}.`
        : `${total} ${view === "holders" ? "" : "Your own code is in orange. "}Click a frame to zoom.`;
      showStatus();
    });
  holder.datum(tree).call(chart);
  search();
}

const search = () => chart?.search(d3.select("#search").property("value"));

function showInFlame(text, inView) {
  d3.select("#search").property("value", text);
  view = inView;
  drawFlame();
  d3.select("#flame-section").node().scrollIntoView();
}

function findInStacks(finding) {
  const text = finding.function === null ? `[${finding.kind}]` : frameText(finding.function, finding.file, finding.line);
  const [live, alloc] = KINDS.includes(finding.kind) ? ["live", "alloc"] : ["gpu", "gpu-alloc"];
  showInFlame(text, finding.verdict === "spike" || !finding.live_bytes ? alloc : live);
}

function wireFlame() {
  d3.select("#views").selectAll("button").data(Object.keys(FLAMES)).join("button").text(name => name)
    .attr("title", name => FLAMES[name]).on("click", (event, name) => {
      view = name;
      drawFlame();
    });
  d3.select("#search").on("input", search);
  d3.select("#reset").on("click", () => chart?.resetZoom());
}

// Table of lines

const COLUMNS = [
  { title: "Line", key: "place" }, { title: "Function", key: "name" }, { title: "Kind", key: "kind" },
  { title: "Verdict", key: "verdict" }, { title: "Growth", key: "rate", format: rate },
  { title: "Live", key: "live", format: size }, { title: "At the peak", key: "peak", format: size },
  { title: "Allocated", key: "alloc", format: size },
];

function gatherLines() {
  const keyOf = (name, file, line, kind) => JSON.stringify([name, file, file === null ? null : line, kind]);
  const findingsByLine = new Map(findings.map(it => [keyOf(it.function, it.file, it.line, it.kind), it]));
  const lines = new Map();
  for (const entry of entries) {
    const { name = null, file = null, line } = frames[entry.blamed] ?? {}, kind = KINDS[entry.kind];
    const key = keyOf(name, file, line, kind), finding = findingsByLine.get(key);
    if (!lines.has(key)) lines.set(key, {
      place: file === null ? "" : `${file}:${line}`, name: frameLabel(name ?? ""), kind: kindLabel(kind),
      verdict: verdictLabel(finding?.verdict ?? ""), verdictClass: finding?.verdict ?? "",
      rate: finding?.verdict === "growing" ? finding.bytes_per_second : 0, live: 0, alloc: 0, peak: 0,
    });
    for (const view in VIEWS) lines.get(key)[view] += entry[view];
  }
  return [...lines.values()];
}

const table = { lines: gatherLines(), key: report.view in VIEWS ? report.view : "live", isDescending: true, rows: ROWS_AT_A_TIME };
const collator = new Intl.Collator("en", { numeric: true });

function drawTable() {
  const { key, isDescending } = table, term = d3.select("#filter").property("value").toLowerCase();
  const compare = (a, b) => typeof a === "number" ? a - b : collator.compare(a, b);
  const lines = table.lines
    .filter(line => `${line.place} ${line.name} ${line.kind} ${line.verdict}`.toLowerCase().includes(term))
    .sort((a, b) => !a[key] - !b[key] || (isDescending ? -1 : 1) * compare(a[key], b[key]));
  d3.selectAll("#lines th").attr("aria-sort", column => column.key !== key ? null : isDescending ? "descending" : "ascending");
  d3.select("#lines tbody").selectAll("tr").data(lines.slice(0, table.rows)).join("tr")
    .attr("class", line => line.verdictClass)
    .selectAll("td").data(line => COLUMNS.map(column => ({ ...column, value: line[column.key] }))).join("td")
    .attr("class", cell => cell.format ? "number" : cell.key === "verdict" ? "verdict" : null)
    .text(cell => !cell.format ? cell.value : cell.value ? cell.format(cell.value) : "");
  d3.select("#more-lines").property("hidden", lines.length <= table.rows)
    .text(`Show more of ${lines.length.toLocaleString("en")}`);
}

function wireTable() {
  d3.select("#lines thead tr").selectAll("th").data(COLUMNS).join("th").classed("number", column => column.format)
    .append("button").text(column => column.title).on("click", (event, column) => {
      table.isDescending = table.key === column.key ? !table.isDescending : Boolean(column.format);
      table.key = column.key;
      drawTable();
    });
  d3.select("#filter").on("input", drawTable);
  d3.select("#more-lines").on("click", () => {
    table.rows *= 4;
    drawTable();
  });
}

showHeader();
report.leaks.forEach(showLeak);
d3.select("#leak-section").property("hidden", !report.leaks.length);
report.cgroups.forEach(showCgroup);
d3.select("#cgroup-detail").text(report.cgroup_detail);
d3.select("#cgroup-section").property("hidden", !report.cgroups.length);
if (scan) showHolders(FINDINGS_AT_FIRST);
d3.select("#holder-section").property("hidden", !scan);
d3.selectAll(".of-lines").property("hidden", isOnlyScan);
showFindings("findings", findings, report.curves);
if (gpu) showGpus();
d3.select("#gpu-section").property("hidden", !gpu);
wireTable();
drawTable();
wireFlame();
drawTimeline();
drawFlame();
let drawnWidth = document.body.clientWidth;
addEventListener("resize", () => {
  if (document.body.clientWidth === drawnWidth) return;
  drawnWidth = document.body.clientWidth;
  drawTimeline();
  drawFlame();
});
