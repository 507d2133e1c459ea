// The table of the variables that keep memory alive.
import { byId, fill, make } from "./dom";
import { verdictName } from "./findings";
import { count, gain, joined, size } from "./format";
import { holderLink } from "./links";
import { isOnlyScan, type Context, type Scope } from "./scope";
import { drawTable, filtered, type Column } from "./table";
import type { Holder } from "./types";

/** A holder is the sum over a program's processes, so the part of some of them comes from its reference paths. */
function holdersOf({ report, paths, processes }: Scope): Holder[] {
  if (!processes) return report.holders ?? [];
  const byHolder = d3.group(paths, (path) => path.holder);
  return (report.holders ?? []).flatMap((holder) => {
    const own = holder.id ? byHolder.get(holder.id) : undefined;
    return own
      ? {
          ...holder,
          bytes: d3.sum(own, (it) => it.bytes),
          objects: d3.sum(own, (it) => it.objects),
          gained_bytes: d3.sum(own, (it) => it.gained),
        }
      : [];
  });
}

export function drawHolders(context: Context): void {
  const { scope, state, change } = context;
  const { scan } = scope.report;
  byId("holder-section").hidden = !scan;
  if (!scan) return;
  const overview = !isOnlyScan(scope.report) && joined(" ", scan.headline, scan.coverage, ...scan.caveats);
  fill("coverage", joined(" ", overview, scan.account?.detail, scan.account?.next_step));
  const about = (holder: Holder): HTMLElement =>
    make(
      "div",
      "about",
      holderLink(context, "holder", holder.id, holder.name),
      make("small", "", holder.detail),
      holder.remedy && make("p", "remedy", holder.remedy),
    );
  const columns: Column<Holder>[] = [
    { key: "name", title: "Holder", value: (it) => it.name, cell: about },
    { key: "verdict", title: "Verdict", value: (it) => verdictName(it.verdict) },
    { key: "size", title: "Size", value: (it) => it.bytes, format: size },
    { key: "gained", title: "Gained", value: (it) => it.gained_bytes, format: gain },
    { key: "objects", title: "Objects", value: (it) => it.objects, format: count },
  ];
  // Until the reader sorts them, those that grow come first, as in the JSON.
  const items = filtered(
    holdersOf(scope),
    state.holdersFilter,
    (it) => `${it.name} ${it.detail} ${verdictName(it.verdict)}`,
  );
  drawTable({
    id: "holders",
    columns,
    items,
    order: state.holdersOrder,
    onOrder: (holdersOrder) => {
      change({ holdersOrder });
    },
    classOf: (it) => it.verdict ?? "",
  });
}
