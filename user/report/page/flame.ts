// Draws a tree of frames with d3-flame-graph. The page keeps the zoom itself, so each change draws a new graph.
import type { Label } from "./data";
import { byId } from "./dom";
import { share, size } from "./format";
import { buildTree, type Group, type TreeNode } from "./tree";

const ROW_HEIGHT = 22;
const NARROWEST_PIXELS = 2;
const FRAMES_MAX = 1200;

type Drawn = d3.HierarchyNode<TreeNode>;

interface Chart {
  (selection: d3.Selection<HTMLElement, TreeNode, null, undefined>): void;
  width(pixels: number): Chart;
  cellHeight(pixels: number): Chart;
  inverted(isInverted: boolean): Chart;
  transitionDuration(ms: number): Chart;
  setLabelHandler(describe: (node: Drawn) => string): Chart;
}

declare const flamegraph: { default(): Chart };

export interface FlameOptions {
  matches: (label: Label) => boolean;
  /** The frame of the selected line. The graph scrolls to the widest of them. */
  selected: Label | undefined;
  /** Steps of a reference path are coloured by their text, because they have no files. */
  isOfPaths: boolean;
  onZoom: (frames: string[]) => void;
}

export function drawFlame(
  chain: [Group, ...Group[]],
  { matches, selected, isOfPaths, onZoom }: FlameOptions,
): void {
  const container = byId("flame");
  const zoomed = chain.at(-1) ?? chain[0];
  container.replaceChildren();
  container.hidden = !zoomed.bytes;
  if (!zoomed.bytes) return;
  const width = container.clientWidth;
  const tree = buildTree(chain, (zoomed.bytes * NARROWEST_PIXELS) / width, FRAMES_MAX);
  // An ancestor of the zoomed frame is drawn as wide as that is, but has more bytes.
  const bytesOf = (node: Drawn): number => chain[node.depth]?.bytes ?? node.data.value;
  const describe = (node: Drawn): string =>
    `${node.data.name}: ${size(bytesOf(node))}, ${share(bytesOf(node), chain[0].bytes)}`;
  const chart = flamegraph
    .default()
    .width(width)
    .cellHeight(ROW_HEIGHT)
    .inverted(true)
    .transitionDuration(0)
    .setLabelHandler(describe);
  d3.select(container).datum(tree).call(chart);

  const roleOf = ({ data: { label }, depth }: Drawn): string =>
    isOfPaths && depth && label.role === "library" && !label.text.startsWith("[") ? "own" : label.role;
  const frames = d3
    .select(container)
    .selectAll<SVGGElement, Drawn>("g")
    .attr("class", roleOf)
    .classed("match", (node) => node.depth > 0 && matches(node.data.label))
    .classed("selected", (node) => node.data.label === selected)
    .classed("ancestor", (node) => node.depth < zoomed.depth)
    .on("click", (_, node) => {
      onZoom(
        node
          .ancestors()
          .reverse()
          .slice(1)
          .filter((it) => it.data.label.role !== "merged")
          .map((it) => it.data.name),
      );
    });
  const elements = frames.nodes();
  // The library lets new frames grow to their width, and a wrong width must not be seen even briefly.
  frames
    .select("rect")
    .interrupt()
    .attr("width", (_, index) => elements[index]?.getAttribute("width") ?? 0);
  frames
    .select("div")
    .interrupt()
    .text((node) => node.data.name);
  const widest = d3.greatest(
    frames.filter(".selected").data(),
    (a, b) => a.data.value - b.data.value || a.depth - b.depth,
  );
  const depth = Math.max(widest?.depth ?? 0, zoomed.depth);
  container.scrollTop = depth * ROW_HEIGHT - container.clientHeight / 2;
}
