// The reader's choices. They are kept in the fragment of the URL, so that a link shows the same view.

export interface State {
  /** "FROM-TO", in moments, or "" for the whole run. */
  range: string;
  /** The label of a process, or "rank N". */
  process: string;
  /** "" for the view that the report was written with. */
  view: string;
  /** Only the stacks of this line are shown; see lineKey(). */
  line: string;
  /** And only those of this kind of memory. */
  kind: string;
  /** Only the reference paths of the holder with this id are shown. */
  holder: string;
  /** The frames from the root to the one that is zoomed into. A frame's text has no line break. */
  zoom: string;
  search: string;
  /** A column's key, after "-" for descending order. */
  linesOrder: string;
  linesFilter: string;
  holdersOrder: string;
  holdersFilter: string;
}

const KEYS = [
  "range",
  "process",
  "view",
  "line",
  "kind",
  "holder",
  "zoom",
  "search",
  "linesOrder",
  "linesFilter",
  "holdersOrder",
  "holdersFilter",
] as const;

export function parseState(fragment: string): State {
  const parameters = new URLSearchParams(fragment.replace(/^#/, ""));
  return Object.fromEntries(KEYS.map((key) => [key, parameters.get(key) ?? ""])) as unknown as State;
}

export function formatState(state: State): string {
  return `#${new URLSearchParams(KEYS.filter((key) => state[key]).map((key) => [key, state[key]])).toString()}`;
}

export function zoomFrames(zoom: string): string[] {
  return zoom ? zoom.split("\n") : [];
}

export const NO_SELECTION = { line: "", kind: "", holder: "", zoom: "" };
