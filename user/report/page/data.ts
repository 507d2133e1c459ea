// Unpacks the embedded numbers into frames, entries and reference paths, for the whole run or for a time range.
import { at } from "./dom";
import type { PageData, Parts, Report, SourceLine } from "./types";

/** A frame of a flame graph. Frames with the same text are one object. */
export interface Label {
  text: string;
  role: "own" | "library" | "native" | "kind" | "merged";
}

export interface Frame extends SourceLine {
  function: string;
  label: Label;
  key: string;
}

export interface Entry {
  process: Frame | undefined;
  stack: number;
  /** The frame that the memory is blamed on. */
  blamed: Frame | undefined;
  estimate: Frame | undefined;
  kind: PageData["labels"]["kinds"][number];
  live: number;
  alloc: number;
  peak: number;
  oom: number;
}

export interface Path {
  process: Frame | undefined;
  stack: number;
  holder: string;
  bytes: number;
  objects: number;
  gained: number;
}

/** All that is known of one time range. */
export interface Period {
  report: Report;
  entries: Entry[];
  paths: Path[];
}

/** Identifies a source line. The JSON report and the frames give the same key for it. */
export function lineKey(line: SourceLine): string {
  return line.path === null
    ? (line.function ?? "-")
    : `${line.function ?? ""} ${line.path}:${line.line ?? 0}`;
}

export function frameText({ function: name, file, line }: SourceLine): string {
  if (file === null || (line === null && name?.startsWith(file))) return name ?? "";
  return `${name ?? ""} (${file}${line === null ? "" : `:${line}`})`;
}

function chunks<Item>(
  numbers: number[],
  length: number,
  build: (get: (index: number) => number, index: number) => Item,
): Item[] {
  return Array.from({ length: numbers.length / length }, (_, row) =>
    build((index) => at(numbers, row * length + index), row),
  );
}

async function inflate(base64: string): Promise<unknown> {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

export class Recording {
  readonly whole: Period;
  private readonly labels = new Map<string, Label>();
  private readonly frames: (Frame | undefined)[];
  private latest?: { range: string; period: Period };

  constructor(readonly data: PageData) {
    this.frames = [
      undefined,
      ...data.frames.map(([name, file = null, path = null, number = 0, inLibrary, isNative]) => {
        const line = {
          function: name,
          file,
          path,
          line: file === null || (isNative && !number) ? null : number,
        };
        const isOwn = file !== null && !inLibrary && !file.startsWith("<");
        return {
          ...line,
          key: lineKey(line),
          label: this.label(frameText(line), isNative ? "native" : isOwn ? "own" : "library"),
        };
      }),
    ];
    this.whole = this.unpack(data.whole);
  }

  label(text: string, role: Label["role"]): Label {
    const label = this.labels.get(text) ?? { text, role };
    this.labels.set(text, label);
    return label;
  }

  /** Returns a stack's frames, outermost first. */
  labelsOf(stack: number): Label[] {
    const labels = [];
    for (; stack; stack = at(this.data.stacks, 2 * stack - 2))
      labels.push((at(this.frames, at(this.data.stacks, 2 * stack - 1)) as Frame).label);
    return labels.reverse();
  }

  /** Returns the words for a function, which can be a placeholder such as "[stack lost]". */
  functionName(name: string): string {
    return (Object.hasOwn(this.data.labels.frames, name) && this.data.labels.frames[name]) || name;
  }

  kindName(key: string): string {
    return this.data.labels.kinds.find((kind) => kind.key === key)?.label ?? key;
  }

  /** Returns when the timeline starts, in milliseconds since the epoch. */
  get startTime(): number {
    return Date.parse(this.whole.report.time) - 1000 * this.whole.report.watched_seconds;
  }

  /** Returns undefined if the report has no such range. */
  async period(range: string): Promise<Period | undefined> {
    if (!range) return this.whole;
    const blobs = Object.hasOwn(this.data.ranges, range) ? this.data.ranges[range] : undefined;
    if (blobs && this.latest?.range !== range) {
      const parts = await Promise.all(blobs.map((index) => inflate(at(this.data.blobs, index))));
      this.latest = { range, period: this.unpack(parts as Parts) };
    }
    return blobs && this.latest?.period;
  }

  private unpack([report, entries, paths, gains]: Parts): Period {
    const frames = this.frames;
    return {
      report,
      entries: chunks(entries, 9, (get) => ({
        process: frames[get(0)],
        stack: get(1),
        blamed: frames[get(2)],
        estimate: frames[get(3)],
        kind: at(this.data.labels.kinds, get(4)),
        live: get(5),
        alloc: get(6),
        peak: get(7),
        oom: get(8),
      })),
      paths: chunks(paths, 5, (get, row) => ({
        process: frames[get(0)],
        stack: get(1),
        holder: frames[get(2)]?.function ?? "",
        bytes: get(3),
        objects: get(4),
        gained: at(gains, row),
      })),
    };
  }
}
