// The top of the page: the conclusion, what may make it incomplete, and every leak.
import { curve, byId, fill, make, type Child } from "./dom";
import { count, gain, joined, rate, size } from "./format";
import { holderLink, lineLink, placeOf } from "./links";
import { isElsewhere, isOnlyScan, type Context } from "./scope";
import type { Leak, Report, SourceLine } from "./types";

/** A further allocating line is shown if it has this share of the first. */
const NOTABLE_SHARE = 0.25;

function caveatsOf(report: Report): string[] {
  const losses = Object.entries(report.losses)
    .filter(([, lost]) => lost)
    .map(([what, lost]) => `Lost ${count(lost)} ${what}, so some figures may be off.`);
  return [...losses, ...report.caveats, ...(isOnlyScan(report) ? (report.scan?.caveats ?? []) : [])];
}

export function drawHeader({ scope: { report } }: Context): void {
  document.title = `${report.job.name ?? "Several jobs"}: ${report.title}`;
  const time = new Date(report.time).toLocaleString(undefined, { timeZoneName: "short" });
  fill("origin", joined(" · ", report.job.host, time));
  fill("title", report.title);
  byId("title").className = report.tone;
  const reason = !report.samples && !isOnlyScan(report) && report.empty_views.live;
  fill("why-empty", reason && `Nothing was sampled: ${reason}.`.replace("?.", "?"));
  fill("oom-kill", report.oom_kill?.detail);
  fill("gpu-headline", joined(" ", report.gpu?.headline, report.gpu?.out_of_memory?.detail));
  fill("headline", joined(" ", report.gpu && "Host memory:", report.headline));
  fill("outlook", report.outlook);
  fill("caveats", ...caveatsOf(report).map((text) => make("li", "", text)));
}

function term(label: string, ...children: Child[]): HTMLElement[] {
  return [make("dt", "", label), make("dd", "", ...children)];
}

function sourceOf(line: SourceLine): Child {
  return line.source && make("code", "", line.source);
}

function evidenceOf(context: Context, leak: Leak): HTMLElement[] {
  const plain = (label: string, line: SourceLine): HTMLElement[] =>
    term(label, ...placeOf(context, line), sourceOf(line));
  const created = leak.resources[0]?.created_at;
  const largest = leak.allocated_at[0]?.bytes ?? 0;
  const gpuKind = leak.kind?.startsWith("gpu") ? leak.kind : "";
  return [
    ...(leak.kept_at?.how === "stored" ? plain("kept at", leak.kept_at) : []),
    ...(leak.kept_at_detail ? term("no keeping line", leak.kept_at_detail) : []),
    ...(created ? plain("created at", created) : []),
    ...leak.allocated_at
      .filter((line) => line.bytes >= NOTABLE_SHARE * largest)
      .flatMap((line) =>
        term(
          line.is_approximate ? "made near" : "allocated at",
          lineLink(context, `leak ${leak.name}`, line, gpuKind, "live"),
          sourceOf(line),
        ),
      ),
    ...leak.resources
      .filter((it) => !leak.detail.startsWith(it.detail))
      .flatMap((it) => term("also keeps", it.detail)),
    ...(leak.pinned_bytes ? term("also pins", `${size(leak.pinned_bytes)} of freed heap`) : []),
  ];
}

function leakCard(context: Context, leak: Leak): HTMLElement {
  const pace = leak.bytes_per_second > 0 && make("span", "rate", `${rate(leak.bytes_per_second)} `);
  const heading = make(
    "div",
    "",
    make("h3", "", pace, holderLink(context, "leak", leak.holder_id, leak.name)),
    make("p", "aside", joined(" · ", leak.bytes > 0 && gain(leak.bytes), leak.detail)),
  );
  return make(
    "article",
    "leak growing",
    make("header", "", heading, curve(leak.curve)),
    make("dl", "", ...evidenceOf(context, leak)),
    leak.remedy && make("p", "remedy", leak.remedy),
  );
}

export function drawLeaks(context: Context): void {
  const all = context.scope.report.leaks;
  const shown = all.filter((leak) => !isElsewhere(context.scope, leak));
  const others = all.length - shown.length;
  byId("leak-section").hidden = !all.length;
  fill("leaks", ...shown.map((leak) => leakCard(context, leak)));
  fill(
    "other-leaks",
    others > 0 && `${count(others)} ${others === 1 ? "leak is" : "leaks are"} in other processes.`,
  );
}
