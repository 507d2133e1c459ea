// The data that report/browser/page_data.c writes. `Report` is the JSON report with the additions of page_report.c.

export interface SourceLine {
  function: string | null;
  file: string | null;
  path: string | null;
  line: number | null;
  source?: string | null;
}

export type Verdict = "growing" | "unsure" | "spike" | "levelled" | "reclaimable";

export interface Finding extends SourceLine {
  verdict: Verdict;
  kind: string;
  role: "alone" | "explained" | "leak";
  library: SourceLine | null;
  native: SourceLine[];
  bytes: number;
  bytes_error: number;
  bytes_per_second: number;
  live_bytes: number;
  watch_seconds: number;
  spikes: number;
  detail: string;
  remedy: string | null;
  held_by: string | null;
  curve: number[];
}

/** A variable that grows. It is a leak, a suspect or a cache that is filling. */
export interface Growth {
  name: string;
  bytes: number;
  bytes_per_second: number;
  detail: string;
  holder_id: string | null;
  only_pid: number;
  curve: number[];
}

export interface Leak extends Growth {
  kind: string | null;
  pinned_bytes: number;
  remedy: string | null;
  kept_at: (SourceLine & { how: "stored" | "created" | "allocated" }) | null;
  kept_at_detail: string | null;
  allocated_at: (SourceLine & { bytes: number; is_approximate: boolean })[];
  resources: { created_at: SourceLine | null; detail: string }[];
}

export interface Holder {
  id: string;
  name: string;
  verdict: Verdict | null;
  bytes: number;
  objects: number;
  gained_bytes: number;
  detail: string;
  remedy: string | null;
}

export interface Scan {
  headline: string;
  coverage: string;
  caveats: string[];
  processes: number;
  is_partial: boolean;
  account: { detail: string; next_step: string | null } | null;
}

export interface Cgroup {
  directory: string;
  limit_bytes: number;
  is_shared: boolean;
  job_bytes: number;
  other_bytes: number;
  parts: Record<string, { label: string; bytes: number; gained_bytes: number; timeline: number[] } | null>;
}

export interface Gpus {
  headline: string;
  breakdown: string;
  findings: Finding[];
  devices: { detail: string }[];
  out_of_memory: { detail: string } | null;
  is_peak_view_known: boolean;
}

export interface Process {
  pid: number;
  root: string | null;
  rank: number | null;
}

export interface Report {
  title: string;
  tone: "leak" | "doubt" | "clear" | "neutral";
  headline: string;
  outlook: string;
  time: string;
  watched_seconds: number;
  job: { name: string | null; host: string | null };
  view: string;
  samples: number;
  sample_bytes: number;
  breakdown: string;
  run_statistics: string;
  caveats: string[];
  losses: Record<string, number>;
  /** Why a view has nothing to draw, by its name. */
  empty_views: Partial<Record<string, string>>;
  is_peak_view_known: boolean;
  oom_kill: { detail: string } | null;
  leaks: Leak[];
  suspects: Growth[];
  filling: Growth[];
  resources: { verdict: Verdict; detail: string; created_at: SourceLine | null }[];
  findings: Finding[];
  reclaimable: Finding[];
  processes: Process[];
  cgroups: Cgroup[];
  cgroup_detail: string | null;
  scan?: Scan;
  holders?: Holder[];
  gpu?: Gpus;
}

/** A report, nine numbers for each entry, five for each reference path, and the gain of each path. */
export type Parts = [report: Report, entries: number[], paths: number[], gains: number[]];

export interface PageData {
  whole: Parts;
  /** Frames and stacks are numbered from 1, and 0 means none. A label has only its name. */
  frames: [
    name: string,
    file?: string | null,
    path?: string | null,
    line?: number,
    inLibrary?: boolean,
    isNative?: boolean,
  ][];
  /** The caller and the frame of each stack. */
  stacks: number[];
  /** The times between which a range can be chosen, in seconds since the start. */
  moments: number[];
  /** For each "FROM-TO", the indexes in `blobs` of its parts. A blob is deflated JSON in base64. */
  ranges: Partial<Record<string, number[]>>;
  blobs: string[];
  /** A series has four numbers for each point: its end in milliseconds, and its low, mean and high bytes. */
  timeline: { kinds: number[][]; total: number[]; gpu: number[] | null };
  labels: {
    kinds: { key: string; label: string; is_gpu: boolean }[];
    frames: Record<string, string>;
    views: Record<string, string>;
  };
  is_served: boolean;
}
