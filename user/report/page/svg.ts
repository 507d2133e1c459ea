// Adds zoom and search to the flame graph that report/browser/svg.c draws.
import { share, size } from "./format";

const SVG = "http://www.w3.org/2000/svg";
/** svg.c has the same limit. */
const VISIBLE_SHARE_MIN = 0.0005;

interface Frame {
  element: SVGElement;
  name: string;
  y: number;
  start: number;
  bytes: number;
}

const picture = document.documentElement;
const status = document.querySelector(".status");
const search = document.createElementNS("http://www.w3.org/1999/xhtml", "input") as HTMLInputElement;
const frames: Frame[] = [...document.querySelectorAll<SVGElement>(".frame")].map((element) => ({
  element,
  name: element.querySelector("text")?.textContent ?? "",
  y: Number(element.getAttribute("y")),
  start: Number(element.dataset.start),
  bytes: Number(element.dataset.bytes),
}));

function overlap(a: Frame, b: Frame): number {
  return Math.max(Math.min(a.start + a.bytes, b.start + b.bytes) - Math.max(a.start, b.start), 0);
}

/** Returns the bytes of the zoom that are under these frames. A caller comes before its callees. */
function bytesUnder(chosen: Frame[], zoomed: Frame): number {
  let [sum, end] = [0, 0];
  for (const frame of chosen) {
    if (frame.start < end) continue;
    sum += overlap(frame, zoomed);
    end = frame.start + frame.bytes;
  }
  return sum;
}

function describeMatches(matching: Frame[], zoomed: Frame): string {
  const matched = bytesUnder(matching, zoomed);
  const known = new Set(matching);
  const unsearched =
    bytesUnder(
      frames.filter((it) => known.has(it) || it.element.classList.contains("merged")),
      zoomed,
    ) - matched;
  return ` Under matching frames: ${size(matched)}, ${share(matched, zoomed.bytes)}.${unsearched ? ` ${size(unsearched)} is in frames too small to search.` : ""}`;
}

function draw(zoomed: Frame): void {
  const term = search.value.toLowerCase();
  const matching = frames
    .slice(1)
    .filter((it) => term && it.name.toLowerCase().includes(term) && !it.element.classList.contains("merged"));
  const matches = new Set(matching);
  for (const frame of frames) {
    const part = overlap(frame, zoomed) / zoomed.bytes;
    frame.element.setAttribute("display", part < VISIBLE_SHARE_MIN ? "none" : "inline");
    frame.element.setAttribute("x", `${(100 * Math.max(frame.start - zoomed.start, 0)) / zoomed.bytes}%`);
    frame.element.setAttribute("width", `${100 * part}%`);
    frame.element.classList.toggle("ancestor", frame.y < zoomed.y);
    frame.element.classList.toggle("match", matches.has(frame));
  }
  const place =
    zoomed === frames[0] ? "Click a frame to zoom." : `Zoomed to ${size(zoomed.bytes)}; Esc zooms out.`;
  if (status) status.textContent = place + (term ? describeMatches(matching, zoomed) : "");
}

function start(root: Frame): void {
  let zoomed = root;
  const zoomTo = (frame: Frame): void => {
    draw((zoomed = frame));
  };
  const box = document.createElementNS(SVG, "foreignObject");
  for (const [name, value] of Object.entries({ x: "80%", y: "2", width: "20%", height: "26" }))
    box.setAttribute(name, value);
  search.type = "search";
  search.placeholder = search.ariaLabel = "Search";
  search.oninput = () => {
    zoomTo(zoomed);
  };
  box.append(search);
  picture.append(box);
  for (const frame of frames)
    frame.element.onclick = () => {
      zoomTo(frame);
    };
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") zoomTo(root);
  });
  zoomTo(root);
}

picture.setAttribute("width", "100%");
if (frames[0]) start(frames[0]);
