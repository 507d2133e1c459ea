// The chart of memory over time, on which a time range can be chosen.
import type { Recording } from "./data";
import { at, byId, fill, make } from "./dom";
import { duration, gain, unitOf } from "./format";
import { isOnlyScan, type Context } from "./scope";

const HEIGHT = 240;
const MARGIN = { left: 62, right: 12, top: 10, bottom: 24 };
const KIND_COLOURS = [
  "#4c86d6",
  "#53b8c9",
  "#e5795a",
  "#a57ad8",
  "#6fb36b",
  "#d6a93c",
  "#9aa1ab",
  "#d672a8",
  "#3fae9b",
  "#8fa8c8",
];

interface Point {
  ms: number;
  mean: number;
  high: number;
}

/** The chart and its legend both take their values and their looks from this. */
interface Series {
  name: string;
  style: "layer" | "total" | "gpu" | "peaks";
  colour?: string;
  /** At each moment: the value, and the two edges that are drawn. */
  values: { value: number; bottom: number; top: number }[];
}

type Svg = d3.Selection<SVGSVGElement, undefined, null, undefined>;

function pointsOf(numbers: number[]): Point[] {
  return d3
    .range(0, numbers.length, 4)
    .map((index) => ({ ms: at(numbers, index), mean: at(numbers, index + 2), high: at(numbers, index + 3) }));
}

function sample(numbers: number[], times: number[]): Point[] {
  const points = pointsOf(numbers);
  return times.map((ms) => points.find((point) => point.ms >= ms) ?? at(points, points.length - 1));
}

function seriesOf({ data }: Recording, times: number[]): Series[] {
  const all: Series[] = [];
  const tops = times.map(() => 0);
  const spikes = times.map(() => 0);
  const stacked = (heights: number[]): Series["values"] =>
    heights.map((value, index) => ({
      value,
      bottom: at(tops, index),
      top: (tops[index] = at(tops, index) + value),
    }));
  data.timeline.kinds.forEach((numbers, kind) => {
    const points = sample(numbers, times);
    if (!points.some((point) => point.high > 0)) return;
    points.forEach((point, index) => (spikes[index] = Math.max(at(spikes, index), point.high - point.mean)));
    all.push({
      name: at(data.labels.kinds, kind).label,
      style: "layer",
      colour: KIND_COLOURS[kind],
      values: stacked(points.map((point) => Math.max(point.mean, 0))),
    });
  });
  all.push({ name: "short peaks", style: "peaks", values: stacked(spikes) });
  const line = (name: string, style: Series["style"], numbers: number[]): Series => ({
    name,
    style,
    values: sample(numbers, times).map(({ mean }) => ({ value: mean, bottom: mean, top: mean })),
  });
  all.push(line("total memory use", "total", data.timeline.total));
  if (data.timeline.gpu) all.push(line("tensors on the GPUs", "gpu", data.timeline.gpu));
  return all;
}

function isLine(series: Series): boolean {
  return series.style === "total" || series.style === "gpu";
}

function addPath(svg: Svg, series: Series, outline: string | null): void {
  svg
    .append("path")
    .attr("class", `series ${series.style}`)
    .attr("fill", series.colour ?? null)
    .attr("d", outline);
}

/** Returns the time of day, with the date if the run is long. */
export function clockOf(recording: Recording, seconds: number): string {
  const isLong = recording.whole.report.watched_seconds > 12 * 3600;
  return d3.timeFormat(isLong ? "%b %d %H:%M" : "%H:%M:%S")(new Date(recording.startTime + 1000 * seconds));
}

function drawLegend(recording: Recording, all: Series[], index: number, ms: number): void {
  const items = [...all.filter(isLine), ...all.filter((series) => !isLine(series))].map((series) => {
    const swatch = d3.create("svg").attr("width", 16).attr("height", 11).attr("aria-hidden", true);
    addPath(swatch, series, isLine(series) ? "M0,6H16" : "M0,0H16V11H0Z");
    return make(
      "span",
      "",
      swatch.node(),
      series.name,
      " ",
      make("b", "", gain(at(series.values, index).value)),
    );
  });
  fill(
    "legend",
    make("span", "", `At ${clockOf(recording, ms / 1000)}, after ${duration(ms / 1000)}:`),
    ...items,
  );
}

function addBrush(
  svg: Svg,
  { scope, state, change }: Context,
  x: (ms: number) => number,
  width: number,
): void {
  const places = scope.recording.data.moments.map((seconds) => x(1000 * seconds));
  const last = places.length - 1;
  svg
    .append("g")
    .selectAll("circle")
    .data(places)
    .join("circle")
    .attr("class", "moment")
    .attr("cx", (place) => place)
    .attr("cy", HEIGHT - MARGIN.bottom)
    .attr("r", 3);
  const brush = d3.brushX<undefined>().extent([
    [MARGIN.left, MARGIN.top],
    [width - MARGIN.right, HEIGHT - MARGIN.bottom],
  ]);
  const layer = svg.append("g").attr("class", "brush").call(brush);
  const show = (range: string): void => {
    const [from, to] = range.split("-").map((moment) => places[Number(moment)]);
    brush.move(layer, from !== undefined && to !== undefined ? [from, to] : null);
  };
  show(state.range);
  brush.on("end", (event: d3.D3BrushEvent<undefined>) => {
    if (!event.sourceEvent) return;
    const [left, right] = (event.selection ?? [0, width]) as [number, number];
    const from = Math.min(d3.bisectCenter(places, left), last - 1);
    const to = Math.max(d3.bisectCenter(places, right), from + 1);
    const range = from === 0 && to === last ? "" : `${from}-${to}`;
    show(range);
    change({ range });
  });
}

export function drawTimeline(context: Context): void {
  const { recording } = context.scope;
  byId("timeline-section").hidden = isOnlyScan(recording.whole.report);
  const times = pointsOf(recording.data.timeline.total).map((point) => point.ms);
  const all = seriesOf(recording, times);
  const [width, last] = [Math.max(byId("timeline").clientWidth, 200), times.length - 1];
  const [least = 0, most = 0] = d3.extent([
    0,
    1024,
    ...all.flatMap((series) => series.values.map((it) => it.top)),
  ]);
  const unit = unitOf(Math.max(most, -least));
  const clock = d3.scaleTime(
    [recording.startTime, recording.startTime + Math.max(at(times, last), 1)],
    [MARGIN.left, width - MARGIN.right],
  );
  const height = d3
    .scaleLinear([least / unit.bytes, most / unit.bytes], [HEIGHT - MARGIN.bottom, MARGIN.top])
    .nice(5);
  const x = (ms: number): number => clock(recording.startTime + ms);
  const area = d3.area<Series["values"][number]>(
    (_, index) => x(at(times, index)),
    (it) => height(it.bottom / unit.bytes),
    (it) => height(it.top / unit.bytes),
  );

  const svg = d3.create("svg").attr("width", width).attr("height", HEIGHT);
  svg
    .append("g")
    .attr("transform", `translate(${MARGIN.left},0)`)
    .call(
      d3
        .axisLeft(height)
        .ticks(5)
        .tickSize(MARGIN.left + MARGIN.right - width)
        .tickFormat((value) => `${value.valueOf()} ${unit.name}`),
    );
  const ticks = clock
    .ticks(Math.max(width / 160, 2))
    .filter((time) => !time.getMilliseconds() && clock(time) < width - 30);
  svg
    .append("g")
    .attr("class", "clock")
    .attr("transform", `translate(0,${HEIGHT - MARGIN.bottom})`)
    .call(
      d3
        .axisBottom(clock)
        .tickValues(ticks)
        .tickFormat((time) => clockOf(recording, (time.valueOf() - recording.startTime) / 1000)),
    );
  for (const series of all) addPath(svg, series, (isLine(series) ? area.lineY1() : area)(series.values));
  const cursor = svg
    .append("line")
    .attr("class", "cursor")
    .attr("y1", MARGIN.top)
    .attr("y2", HEIGHT - MARGIN.bottom);
  if (recording.data.moments.length) addBrush(svg, context, x, width);

  let index = last;
  const moveTo = (wanted: number): void => {
    index = Math.max(Math.min(wanted, last), 0);
    cursor.attr("x1", x(at(times, index))).attr("x2", x(at(times, index)));
    drawLegend(recording, all, index, at(times, index));
  };
  const element = byId("timeline");
  element.replaceChildren(svg.node() ?? "");
  element.onpointermove = (event) => {
    moveTo(d3.bisectCenter(times.map(x), d3.pointer(event, element)[0]));
  };
  element.onpointerleave = () => {
    moveTo(last);
  };
  element.onkeydown = (event) => {
    moveTo(index + (event.key === "ArrowLeft" ? -1 : event.key === "ArrowRight" ? 1 : 0));
  };
  moveTo(last);
  fill(
    "range-hint",
    recording.data.moments.length
      ? "Drag across the chart to narrow the whole report to a time range. The dots are the snapshots that a range can run between."
      : "To choose a time range here, record with -i and -o DIRECTORY, and make the report from that directory.",
  );
}
