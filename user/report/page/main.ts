// Starts the HTML report. It draws each section again when the data or the choices that it depends on have changed.
import { drawAccounts } from "./accounts";
import { drawHeader, drawLeaks } from "./answer";
import { drawControls } from "./controls";
import { Recording, type Period } from "./data";
import { byId, fill, inputById } from "./dom";
import { drawFindings } from "./findings";
import { drawHolders } from "./holders";
import { drawLines } from "./lines";
import { followJob } from "./live";
import { narrow, type Context, type Scope } from "./scope";
import { drawStacks } from "./stacks";
import { formatState, parseState, type State } from "./state";
import { drawTimeline } from "./timeline";
import type { PageData } from "./types";

/** Every section also depends on the data, the range, the process and the width. */
const SECTIONS: [draw: (context: Context) => void, dependsOn: (keyof State)[]][] = [
  [drawControls, []],
  [drawHeader, []],
  [drawLeaks, []],
  [drawTimeline, []],
  [drawFindings, []],
  [drawStacks, ["view", "line", "kind", "holder", "zoom", "search"]],
  [drawHolders, ["holdersOrder", "holdersFilter"]],
  [drawLines, ["linesOrder", "linesFilter"]],
  [drawAccounts, []],
];
const TEXT_FIELDS = {
  search: "search",
  holdersFilter: "holders-filter",
  linesFilter: "lines-filter",
} as const;

let recording = new Recording(JSON.parse(byId("data").textContent) as PageData);
let drawn: { period: Period; scope: Scope; state: State; width: number } | undefined;

function go(changes: Partial<State>, replaces = false): Promise<void> {
  const fragment = formatState({ ...parseState(location.hash), ...changes });
  history[replaces ? "replaceState" : "pushState"](null, "", fragment);
  return draw();
}

function change(changes: Partial<State>, replaces?: boolean): void {
  void go(changes, replaces);
}

function showStacks(changes: Partial<State>): void {
  void go(changes).then(() => {
    byId("stacks-title").focus({ preventScroll: true });
    byId("stack-section").scrollIntoView();
  });
}

/** Drawing replaces the buttons, so the one that had the focus is found again by its key. */
function keepingFocus(work: () => void): void {
  const key = (document.activeElement as HTMLElement | null)?.dataset.key;
  work();
  if (key && document.activeElement === document.body)
    [...document.querySelectorAll("button")]
      .find((it) => it.dataset.key === key)
      ?.focus({ preventScroll: true });
}

async function draw(): Promise<void> {
  const [fragment, source] = [location.hash, recording];
  const state = parseState(fragment);
  const found = await source.period(state.range);
  if (fragment !== location.hash || source !== recording) return;
  const period = found ?? recording.whole;
  fill("range-error", !found && "This report does not have that time range, so it shows the whole run.");
  state.range = found ? state.range : "";
  const [before, width] = [drawn, document.body.clientWidth];
  const scope =
    before?.period === period && before.state.process === state.process
      ? before.scope
      : narrow(recording, period, state.process);
  drawn = { period, scope, state, width };
  for (const [key, id] of Object.entries(TEXT_FIELDS)) {
    if (inputById(id).value !== state[key as keyof State]) inputById(id).value = state[key as keyof State];
  }
  keepingFocus(() => {
    for (const [drawSection, keys] of SECTIONS) {
      if (
        before?.scope !== scope ||
        before.width !== width ||
        keys.some((key) => before.state[key] !== state[key])
      )
        drawSection({ scope, state, change, showStacks });
    }
  });
  document.body.dataset.drawn = fragment;
}

for (const [key, id] of Object.entries(TEXT_FIELDS))
  inputById(id).oninput = () => {
    change({ [key]: inputById(id).value }, true);
  };
byId("theme").onclick = () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};
for (const event of ["hashchange", "resize"]) addEventListener(event, () => void draw());
if (recording.data.is_served)
  followJob((data) => {
    if (data.whole[0].time === recording.whole.report.time) return;
    recording = new Recording(data);
    void draw();
  });
void draw();
