// The end of the page: how the profile compares with what the kernel, the cgroup and torch count.
import { byId, curve, fill, make } from "./dom";
import { gain, joined, size } from "./format";
import { isOnlyScan, type Context } from "./scope";
import type { Cgroup } from "./types";

function cgroupRows(cgroup: Cgroup): HTMLElement[] {
  const sharing =
    cgroup.is_shared &&
    `the job uses about ${size(cgroup.job_bytes)}, and other processes ${size(cgroup.other_bytes)}`;
  const rows = Object.values(cgroup.parts).flatMap((part) =>
    part?.timeline.some(Boolean)
      ? make(
          "article",
          "cgroup-part",
          make("span", "", part.label),
          make("b", "", size(part.bytes)),
          make("small", "", gain(part.gained_bytes)),
          curve(part.timeline),
        )
      : [],
  );
  return [
    make(
      "p",
      "aside",
      joined(
        " · ",
        `Cgroup ${cgroup.directory}`,
        cgroup.limit_bytes ? `limit ${size(cgroup.limit_bytes)}` : "no limit",
        sharing,
      ),
    ),
    ...rows,
  ];
}

export function drawAccounts({ scope: { report } }: Context): void {
  byId("account-section").hidden = isOnlyScan(report);
  const gpus = report.gpu?.devices.length
    ? [...report.gpu.devices.map((device) => device.detail), report.gpu.breakdown]
    : [];
  const texts = [`Breakdown of ${report.breakdown}.`, report.run_statistics, ...gpus, report.cgroup_detail];
  fill("accounts", ...texts.map((text) => text && make("p", "", text)));
  fill("cgroups", ...report.cgroups.flatMap(cgroupRows));
}
