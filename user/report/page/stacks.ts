// The section with the flame graph: its views, its selection, its totals, and a table for walking it step by step.
import { button, byId, fill, make, type Child } from "./dom";
import { drawFlame } from "./flame";
import { count, gain, joined, share, size } from "./format";
import { chosenRows, chosenView, viewsOf } from "./rows";
import type { Context } from "./scope";
import { NO_SELECTION, zoomFrames } from "./state";
import { drawTable, type Column } from "./table";
import { childrenOf, descend, matcher, sumOf, type Group } from "./tree";

const CRUMBS_MAX = 8;

function amount(id: string, bytes: number): HTMLElement {
  const element = make("b", "", size(bytes));
  element.id = id;
  element.title = `${count(bytes)} bytes`;
  return element;
}

/** A line can be compared between the views of one kind of memory, but means nothing in the others. */
function drawViews({ scope, change }: Context, view: string): void {
  const familyOf = (name: string): string => (name === "holders" ? name : String(name.startsWith("gpu")));
  fill(
    "views",
    ...viewsOf(scope.report).map((name) => {
      const choose = (): void => {
        change(familyOf(name) === familyOf(view) ? { view: name } : { ...NO_SELECTION, view: name });
      };
      const element = button("", `view ${name}`, choose, name);
      element.title = `Memory ${scope.recording.data.labels.views[name] ?? ""}`;
      element.setAttribute("aria-pressed", String(name === view));
      return element;
    }),
  );
}

function drawSelection({ scope, state, change }: Context, line: string | undefined): void {
  const holder =
    state.holder &&
    (scope.report.holders?.find((it) => it.id === state.holder)?.name ??
      "a holder that is not in this report");
  const name =
    holder ||
    joined(
      ", ",
      line ?? (state.line !== "-" && state.line),
      state.kind && scope.recording.kindName(state.kind),
    );
  const clear = (): void => {
    change(NO_SELECTION);
    byId("stacks-title").focus();
  };
  fill(
    "selection",
    name && make("span", "", "Only ", make("b", "", name), " "),
    name && button("", "clear selection", clear, "Show all"),
  );
}

function describeTotals(
  { scope, state }: Context,
  view: string,
  chain: [Group, ...Group[]],
  matched: number,
): Child[] {
  const [root, zoomed] = [chain[0], chain.at(-1) ?? chain[0]];
  const meaning = scope.recording.data.labels.views[view] ?? "";
  const reason = scope.report.empty_views[view];
  if (reason) return [`There is nothing to draw: ${reason}.`];
  if (!root.bytes) return [`Nothing here was ${meaning}.`];
  return [
    amount("total", root.bytes),
    ` ${meaning}.`,
    ...(zoomed === root
      ? []
      : [" Zoomed to ", amount("zoomed", zoomed.bytes), `, ${share(zoomed.bytes, root.bytes)}.`]),
    ...(state.search
      ? [
          " Under matching frames: ",
          amount("matched", matched),
          `, ${share(matched, zoomed.bytes)}${zoomed === root ? "" : " of the zoom"}.`,
        ]
      : []),
  ];
}

function drawWalk({ change }: Context, chain: [Group, ...Group[]], isOfPaths: boolean): void {
  const zoomed = chain.at(-1) ?? chain[0];
  const texts = chain.slice(1).map((group) => group.label.text);
  const stepTo = (frames: string[], text: string): HTMLElement =>
    button(
      "link",
      `step ${frames.length} ${text}`,
      () => {
        change({ zoom: frames.join("\n") });
      },
      text,
    );
  const crumbs = chain.map((group) => stepTo(texts.slice(0, group.depth), group.label.text));
  const shown = crumbs.length > CRUMBS_MAX ? [crumbs[0], "…", ...crumbs.slice(2 - CRUMBS_MAX)] : crumbs;
  fill("crumbs", ...shown.map((crumb) => make("li", "", crumb)));
  const ending = (group: Group): Group["rows"] =>
    group.rows.filter((row) => row.labels.length === group.depth);
  const children = childrenOf(zoomed);
  const columns: Column<Group>[] = [
    {
      key: "name",
      title: isOfPaths ? "Refers to" : "Calls",
      value: (it) => it.label.text,
      cell: (it) => stepTo([...texts, it.label.text], it.label.text),
    },
    { key: "size", title: "Size", value: (it) => it.bytes, format: size },
    { key: "share", title: "Share", value: (it) => it.bytes, format: (bytes) => share(bytes, zoomed.bytes) },
  ];
  if (isOfPaths)
    columns.push(
      { key: "count", title: "Count", value: (it) => sumOf(ending(it), "objects"), format: count },
      { key: "objects", title: "Objects in all", value: (it) => sumOf(it.rows, "objects"), format: count },
      { key: "gained", title: "Gained", value: (it) => sumOf(it.rows, "gained"), format: gain },
    );
  if (children.length) drawTable({ id: "steps", columns, items: children, order: "" });
  else fill("steps");
  const own = ending(zoomed);
  const objects = sumOf(own, "objects");
  fill(
    "step-note",
    isOfPaths &&
      own.length > 0 &&
      `At this step itself: ${size(sumOf(own, "bytes"))} in ${count(objects)} ${objects === 1 ? "object" : "objects"}.`,
  );
  byId("walk").hidden = !zoomed.bytes;
}

export function drawStacks(context: Context): void {
  const { scope, state, change } = context;
  const view = chosenView(scope, state);
  const chain = descend(chosenRows(scope, state), zoomFrames(state.zoom));
  const matches = matcher(state.search);
  const selected = state.line
    ? scope.entries.find((entry) => entry.blamed?.key === state.line)?.blamed?.label
    : undefined;
  const matching = state.search
    ? (chain.at(-1) ?? chain[0]).rows.filter((row) => row.labels.some(matches))
    : [];
  drawViews(context, view);
  drawSelection(context, selected?.text);
  fill("flame-status", ...describeTotals(context, view, chain, sumOf(matching, "bytes")));
  drawFlame(chain, {
    matches,
    selected,
    isOfPaths: view === "holders",
    onZoom: (frames) => {
      change({ zoom: frames.join("\n") });
    },
  });
  drawWalk(context, chain, view === "holders");
}
