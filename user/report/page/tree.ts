// Groups stacks into the tree of a flame graph. Only the frames that are drawn are ever grouped, so the cost does not
// depend on how many narrow frames there are.
import type { Label } from "./data";

export interface Row {
  /** Outermost first. */
  labels: Label[];
  bytes: number;
  objects: number;
  gained: number;
}

/** The rows that have the same first `depth` frames. */
export interface Group {
  label: Label;
  depth: number;
  rows: Row[];
  bytes: number;
}

/** A frame as d3-flame-graph takes it. */
export interface TreeNode {
  name: string;
  value: number;
  label: Label;
  children: TreeNode[];
}

export function sumOf(rows: Row[], measure: "bytes" | "objects" | "gained"): number {
  return rows.reduce((sum, row) => sum + row[measure], 0);
}

/** Returns the groups one frame deeper, the largest first. */
export function childrenOf({ rows, depth }: Group): Group[] {
  const groups = new Map<Label, Group>();
  for (const row of rows) {
    const label = row.labels[depth];
    if (!label) continue;
    let group = groups.get(label);
    if (!group) groups.set(label, (group = { label, depth: depth + 1, rows: [], bytes: 0 }));
    group.rows.push(row);
    group.bytes += row.bytes;
  }
  return [...groups.values()].sort((a, b) => b.bytes - a.bytes);
}

/** Returns the groups from the root along the frames of `texts`, as far as those exist. */
export function descend(rows: Row[], texts: string[]): [Group, ...Group[]] {
  let group: Group = { label: { text: "all", role: "library" }, depth: 0, rows, bytes: sumOf(rows, "bytes") };
  const chain: [Group, ...Group[]] = [group];
  for (const text of texts) {
    const child = childrenOf(group).find((it) => it.label.text === text);
    if (!child) break;
    chain.push((group = child));
  }
  return chain;
}

/** Returns the frames that all the rows start with. */
export function commonStart(rows: Row[]): string[] {
  const first = rows[0]?.labels ?? [];
  const end = first.findIndex((label, depth) => rows.some((row) => row.labels[depth] !== label));
  return first.slice(0, end < 0 ? undefined : end).map((label) => label.text);
}

/**
 * Returns the tree of the last group in `chain`, under its ancestors. Frames under `leastBytes`, and the narrowest
 * beyond `nodesMax`, are merged into one frame under their parent.
 */
export function buildTree(chain: [Group, ...Group[]], leastBytes: number, nodesMax: number): TreeNode {
  const nodeOf = (label: Label, value: number): TreeNode => ({
    name: label.text,
    value,
    label,
    children: [],
  });
  const zoomed = chain.at(-1) ?? chain[0];
  const top = nodeOf(zoomed.label, zoomed.bytes);
  // The widest frame is last, and is opened next.
  const waiting: { group: Group; node: TreeNode }[] = [{ group: zoomed, node: top }];
  let count = 0;
  for (let next; (next = waiting.pop());) {
    const children = childrenOf(next.group);
    const shown = children.filter((child, index) => child.bytes >= leastBytes && count + index < nodesMax);
    count += shown.length;
    for (const group of shown) {
      const node = nodeOf(group.label, group.bytes);
      next.node.children.push(node);
      waiting.splice(waiting.findLastIndex((it) => it.group.bytes <= group.bytes) + 1, 0, { group, node });
    }
    const rest = children.slice(shown.length);
    if (rest.length) {
      const label: Label = { text: `${rest.length.toLocaleString("en")} more`, role: "merged" };
      next.node.children.push(
        nodeOf(
          label,
          rest.reduce((sum, it) => sum + it.bytes, 0),
        ),
      );
    }
  }
  return chain
    .slice(0, -1)
    .reduceRight((child, group) => ({ ...nodeOf(group.label, zoomed.bytes), children: [child] }), top);
}

/** Returns a test for the frames whose text contains the term, in any case. */
export function matcher(term: string): (label: Label) => boolean {
  const lower = term.toLowerCase();
  const known = new Map<Label, boolean>();
  return (label) => {
    if (!known.has(label))
      known.set(label, lower !== "" && label.role !== "merged" && label.text.toLowerCase().includes(lower));
    return known.get(label) === true;
  };
}
