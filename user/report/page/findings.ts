// The evidence: each variable and line that has grown, spiked or levelled off. Whatever may be a leak is never hidden.
import { frameText, lineKey } from "./data";
import { button, byId, curve, fill, make, type Child } from "./dom";
import { count, duration, gain, joined, rate, size } from "./format";
import { holderLink, lineLink, placeOf } from "./links";
import { isElsewhere, isOnlyScan, type Context } from "./scope";
import type { Finding, Growth, Report } from "./types";

const HARMLESS_AT_FIRST = 4;
/** The summary suspects a line from the same size. */
const SUSPECTED_BYTES_MIN = 1 << 20;
const ROLES = {
  alone: "",
  explained: "its memory is under holders that do not leak",
  leak: "part of a leak above",
};

let showsAll = false;

export function findingsOf(report: Report): Finding[] {
  return [...(report.gpu?.findings ?? []), ...report.findings, ...report.reclaimable];
}

export function verdictName(verdict: string | null | undefined): string {
  return verdict === "unsure" ? "inconclusive" : (verdict ?? "");
}

function row(
  verdict: string,
  amount: string,
  pace: string,
  values: number[],
  ...about: Child[]
): HTMLElement {
  return make(
    "article",
    `finding ${verdict}`,
    make("span", "verdict", verdictName(verdict)),
    make("div", "", make("div", "size", amount), make("small", "", pace)),
    values.length ? curve(values) : make("span", ""),
    make("div", "about", ...about),
  );
}

function paceOf(finding: Finding): string {
  if (finding.verdict === "growing") return rate(finding.bytes_per_second);
  if (finding.verdict === "unsure") return `watch for ${duration(finding.watch_seconds)}`;
  if (finding.verdict === "spike") return finding.spikes > 1 ? `${finding.spikes} times` : "once";
  return "";
}

function mayLeak(finding: Finding): boolean {
  return (
    finding.verdict === "growing" || (finding.verdict === "unsure" && finding.bytes >= SUSPECTED_BYTES_MIN)
  );
}

function lineRow(context: Context, finding: Finding): HTMLElement {
  const error = finding.bytes_error >= finding.bytes / 200 && `± ${size(finding.bytes_error)}`;
  const measure = finding.verdict === "spike" || !finding.live_bytes ? "alloc" : "live";
  const calls = finding.native.map((frame) => frame.function).reverse();
  const detail = joined(
    " · ",
    finding.detail,
    finding.library && `in ${frameText(finding.library)}`,
    finding.held_by && `held by ${finding.held_by}`,
    ROLES[finding.role],
  );
  return row(
    finding.verdict,
    (finding.verdict === "growing" || finding.verdict === "unsure" ? gain : size)(finding.bytes),
    joined("\n", error, paceOf(finding)),
    finding.curve,
    lineLink(context, "finding", finding, finding.kind, measure),
    finding.source && make("code", "", finding.source),
    make("small", "", detail),
    calls.length > 0 &&
      make("small", "", (calls.length > 3 ? [calls[0], "…", ...calls.slice(-2)] : calls).join(" → ")),
    finding.role !== "leak" && finding.remedy && make("p", "remedy", finding.remedy),
  );
}

function growthRows(context: Context, verdict: string, all: Growth[]): HTMLElement[] {
  return all
    .filter((growth) => !isElsewhere(context.scope, growth))
    .map((growth) =>
      row(
        verdict,
        gain(growth.bytes),
        rate(growth.bytes_per_second),
        growth.curve,
        holderLink(context, verdict, growth.holder_id, growth.name),
        make("small", "", growth.detail),
      ),
    );
}

export function drawFindings(context: Context): void {
  const { report, entries, processes } = context.scope;
  const present =
    processes && new Set(entries.map((entry) => `${entry.blamed?.key ?? "-"} ${entry.kind.key}`));
  const all = findingsOf(report).filter(
    (finding) => !present || present.has(`${lineKey(finding)} ${finding.kind}`),
  );
  const harmless = all.filter((finding) => !mayLeak(finding)).sort((a, b) => b.bytes - a.bytes);
  const rows = [
    ...growthRows(context, "unsure", report.suspects),
    ...report.resources
      .filter((it) => it.verdict === "unsure")
      .map((it) =>
        row(
          "unsure",
          "",
          "",
          [],
          ...(it.created_at ? placeOf(context, it.created_at) : []),
          make("small", "", it.detail),
        ),
      ),
    ...all.filter(mayLeak).map((finding) => lineRow(context, finding)),
    ...growthRows(context, "filling", report.filling),
    ...harmless
      .slice(0, showsAll ? undefined : HARMLESS_AT_FIRST)
      .map((finding) => lineRow(context, finding)),
  ];
  const showAll = (): void => {
    showsAll = true;
    drawFindings(context);
    byId("findings").querySelectorAll<HTMLElement>("article")[rows.length]?.querySelector("button")?.focus();
  };
  byId("finding-section").hidden = isOnlyScan(report) || !rows.length;
  fill("findings", ...rows);
  const left = showsAll ? 0 : harmless.length - HARMLESS_AT_FIRST;
  fill("more-findings", left > 0 && button("", "more findings", showAll, `Show ${count(left)} more`));
}
