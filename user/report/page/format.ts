// Formats numbers as the summary does.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SLOW_BYTES_PER_SECOND = 10 * 1024;

/** Returns the unit in which a size has at most three digits. */
export function unitOf(bytes: number): { name: string; bytes: number } {
  let power = 0;
  while (power < UNITS.length - 1 && Math.abs(bytes) / 1024 ** power >= 999.5) power++;
  return { name: UNITS[power] ?? "", bytes: 1024 ** power };
}

export function size(bytes: number): string {
  const unit = unitOf(bytes);
  const value = bytes / unit.bytes;
  const decimals = unit.bytes === 1 || Math.abs(value) >= 99.95 ? 0 : Math.abs(value) >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${unit.name}`;
}

export function gain(bytes: number): string {
  return `${bytes < 0 ? "" : "+"}${size(bytes)}`;
}

export function rate(perSecond: number): string {
  return perSecond < SLOW_BYTES_PER_SECOND ? `${size(perSecond * 3600)}/h` : `${size(perSecond)}/s`;
}

export function share(part: number, whole: number): string {
  return `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
}

export function count(value: number): string {
  return value.toLocaleString("en");
}

export function duration(seconds: number): string {
  const units: [number, string][] = [
    [86400, "days"],
    [3600, "h"],
    [60, "min"],
  ];
  const [length, name] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Number((seconds / length).toPrecision(3))} ${name}`;
}

/** Joins the parts that are not empty. */
export function joined(separator: string, ...parts: (string | null | undefined | false)[]): string {
  return parts.filter(Boolean).join(separator);
}
