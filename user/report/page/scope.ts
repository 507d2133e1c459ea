// Narrows a period to the process or rank that the reader has chosen.
import type { Entry, Path, Period, Recording } from "./data";
import type { State } from "./state";
import type { Growth, Report } from "./types";

/** What every section is drawn from. */
export interface Scope {
  recording: Recording;
  report: Report;
  entries: Entry[];
  paths: Path[];
  /** The labels of the chosen processes, or undefined for the whole job. */
  processes: Set<string> | undefined;
}

export interface Context {
  scope: Scope;
  state: State;
  /** Changes the state, and draws what depends on it. With `replaces`, the Back button skips the change. */
  change: (changes: Partial<State>, replaces?: boolean) => void;
  /** Changes the state, and moves the reader to the flame graph. */
  showStacks: (changes: Partial<State>) => void;
}

/** Returns each rank and each process, with the labels that it stands for. It is empty for one process. */
export function processChoices({ report, entries, paths }: Period): Map<string, Set<string>> {
  const choices = new Map<string, Set<string>>();
  const ranked = report.processes
    .filter((it) => it.rank !== null)
    .sort((a, b) => (a.rank ?? 0) - (b.rank ?? 0));
  for (const { rank, root } of ranked) {
    // A label that several ranks share cannot be split among them.
    if (root && report.processes.every((other) => other.root !== root || other.rank === rank))
      choices.set(`rank ${rank ?? 0}`, (choices.get(`rank ${rank ?? 0}`) ?? new Set<string>()).add(root));
  }
  const rows = (report.scan?.processes ?? 0) > 1 ? [...entries, ...paths] : entries;
  const labels = new Set([
    ...report.processes.map((it) => it.root),
    ...new Set(rows.map((row) => row.process?.function)),
  ]);
  for (const label of [...labels].sort(
    new Intl.Collator("en", { numeric: true }).compare as (a: unknown, b: unknown) => number,
  ))
    if (label) choices.set(label, new Set([label]));
  if (choices.size < 2) choices.clear();
  return choices;
}

export function narrow(recording: Recording, period: Period, process: string): Scope {
  const processes = process
    ? (processChoices(recording.whole).get(process) ?? new Set([process]))
    : undefined;
  const isChosen = (row: Entry | Path): boolean => !processes || processes.has(row.process?.function ?? "");
  return {
    recording,
    report: period.report,
    entries: period.entries.filter(isChosen),
    paths: period.paths.filter(isChosen),
    processes,
  };
}

/** Returns whether something that grows is known to be outside the chosen processes. */
export function isElsewhere({ report, processes }: Scope, growth: Growth): boolean {
  const owners = report.processes.filter((process) => process.pid === growth.only_pid);
  return (
    processes !== undefined && owners.length > 0 && !owners.some((owner) => processes.has(owner.root ?? ""))
  );
}

export function isOnlyScan(report: Report): boolean {
  return report.scan !== undefined && !report.sample_bytes;
}
