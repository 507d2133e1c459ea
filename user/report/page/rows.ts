// Chooses the stacks of the flame graph: those of one view, narrowed to a line or a holder.
import type { Entry, Label, Path } from "./data";
import { isOnlyScan, type Scope } from "./scope";
import type { State } from "./state";
import type { Row } from "./tree";
import type { Report } from "./types";

const MEASURES: Partial<Record<string, "live" | "alloc" | "peak" | "oom">> = {
  live: "live",
  alloc: "alloc",
  peak: "peak",
  gpu: "live",
  "gpu-alloc": "alloc",
  "gpu-peak": "peak",
  "gpu-oom": "oom",
};

export function viewsOf(report: Report): string[] {
  return [
    ...(isOnlyScan(report) ? [] : ["live", "alloc", "peak"]),
    ...(report.scan ? ["holders"] : []),
    ...(report.gpu ? ["gpu", "gpu-alloc", "gpu-peak"] : []),
    ...(report.gpu?.out_of_memory ? ["gpu-oom"] : []),
  ];
}

export function chosenView({ report, recording }: Scope, state: State): string {
  const views = viewsOf(report);
  return [state.view, recording.whole.report.view, ...views].find((view) => views.includes(view)) ?? "live";
}

function stackRows({ entries, recording }: Scope, state: State, view: string): Row[] {
  const measure = MEASURES[view] ?? "live";
  const isChosen = (entry: Entry): boolean =>
    entry[measure] > 0 &&
    entry.kind.is_gpu === view.startsWith("gpu") &&
    (!state.line || (entry.blamed?.key ?? "-") === state.line) &&
    (!state.kind || entry.kind.key === state.kind);
  return entries.filter(isChosen).map((entry) => {
    const labels = recording.labelsOf(entry.stack);
    if (entry.process) labels.unshift(entry.process.label);
    if (entry.estimate && view === "live") labels.push(entry.estimate.label);
    labels.push(recording.label(`[${entry.kind.key}]`, "kind"));
    return { labels, bytes: entry[measure], objects: 0, gained: 0 };
  });
}

export function pathRows({ paths, recording, report }: Scope, holder: string): Row[] {
  const rootsOf = (path: Path): Label[] => [
    ...(report.scan?.is_partial ? [recording.label("[partial scan]", "library")] : []),
    ...(path.process && (report.scan?.processes ?? 0) > 1 ? [path.process.label] : []),
  ];
  return paths
    .filter((path) => !holder || path.holder === holder)
    .map((path) => ({ ...path, labels: [...rootsOf(path), ...recording.labelsOf(path.stack)] }));
}

let latest: { scope: Scope; key: string; rows: Row[] } | undefined;

/** A zoom or a search does not change the rows, so the last result is kept. */
export function chosenRows(scope: Scope, state: State): Row[] {
  const view = chosenView(scope, state);
  const key = JSON.stringify([view, state.line, state.kind, state.holder]);
  if (latest?.scope !== scope || latest.key !== key) {
    const rows =
      view in scope.report.empty_views
        ? []
        : view === "holders"
          ? pathRows(scope, state.holder)
          : stackRows(scope, state, view);
    latest = { scope, key, rows };
  }
  return latest.rows;
}
