// The table of all source lines, added up from the stacks.
import { lineKey, type Entry } from "./data";
import { byId, fill } from "./dom";
import { findingsOf, verdictName } from "./findings";
import { count, rate, size } from "./format";
import { lineLink } from "./links";
import { isOnlyScan, type Context, type Scope } from "./scope";
import { drawTable, filtered, type Column } from "./table";
import type { Finding, SourceLine } from "./types";

interface Line {
  place: SourceLine;
  name: string;
  kind: Entry["kind"];
  finding: Finding | undefined;
  live: number;
  alloc: number;
  peak: number;
}

const NO_PLACE: SourceLine = { function: null, file: null, path: null, line: null };
const known = new WeakMap<Scope, Line[]>();

function addUp({ entries, report, recording }: Scope): Line[] {
  const findings = new Map(
    findingsOf(report).map((finding) => [`${lineKey(finding)} ${finding.kind}`, finding]),
  );
  const lines: Line[] = [];
  for (const [frame, ofFrame] of d3.group(entries, (entry) => entry.blamed)) {
    for (const [kind, own] of d3.group(ofFrame, (entry) => entry.kind)) {
      const name = !frame
        ? kind.label
        : frame.file === null
          ? recording.functionName(frame.function)
          : `${frame.file}:${frame.line ?? ""} ${frame.function}`;
      const knowsPeak = (kind.is_gpu ? report.gpu : report)?.is_peak_view_known;
      lines.push({
        place: frame ?? NO_PLACE,
        name,
        kind,
        finding: findings.get(`${frame?.key ?? "-"} ${kind.key}`),
        live: d3.sum(own, (it) => it.live),
        alloc: d3.sum(own, (it) => it.alloc),
        peak: knowsPeak ? d3.sum(own, (it) => it.peak) : NaN,
      });
    }
  }
  return lines.filter((line) => line.live || line.alloc || line.peak);
}

export function drawLines(context: Context): void {
  const { scope, state, change } = context;
  byId("line-section").hidden = isOnlyScan(scope.report);
  const all = known.get(scope) ?? addUp(scope);
  known.set(scope, all);
  const columns: Column<Line>[] = [
    {
      key: "name",
      title: "Line",
      value: (it) => it.name,
      cell: (it) => lineLink(context, "line", it.place, it.kind.key, it.live ? "live" : "alloc"),
    },
    { key: "kind", title: "Kind", value: (it) => it.kind.label },
    { key: "verdict", title: "Verdict", value: (it) => verdictName(it.finding?.verdict) },
    {
      key: "rate",
      title: "Growth",
      value: (it) =>
        it.finding?.verdict === "growing" && !scope.processes ? it.finding.bytes_per_second : 0,
      format: rate,
    },
    { key: "live", title: "Live", value: (it) => it.live, format: size },
    {
      key: "peak",
      title: "At the peak",
      value: (it) => it.peak,
      format: (bytes) => (Number.isNaN(bytes) ? "unknown" : size(bytes)),
    },
    { key: "alloc", title: "Allocated", value: (it) => it.alloc, format: size },
  ];
  const items = filtered(
    all,
    state.linesFilter,
    (it) => `${it.name} ${it.kind.label} ${verdictName(it.finding?.verdict)}`,
  );
  const view = scope.recording.whole.report.view.replace("gpu-", "");
  const order = state.linesOrder || (view === "alloc" || view === "peak" ? `-${view}` : "-live");
  drawTable({
    id: "lines",
    columns,
    items,
    order,
    onOrder: (linesOrder) => {
      change({ linesOrder });
    },
    classOf: (it) => it.finding?.verdict ?? "",
  });
  const liveOn = (isGpu: boolean): string =>
    size(d3.sum(items, (it) => (it.kind.is_gpu === isGpu ? it.live : 0)));
  fill(
    "lines-total",
    `${count(items.length)} of ${count(all.length)} lines, with ${liveOn(false)} live${scope.report.gpu ? `, and ${liveOn(true)} on the GPUs` : ""}.`,
  );
}
