// The bar that stays at the top of the window, with the time range and the process.
import { byId, fill, make } from "./dom";
import { duration } from "./format";
import { processChoices, type Context } from "./scope";
import { clockOf } from "./timeline";

/** The options are replaced only if they have changed, so that a live update does not close an open list. */
function setOptions(
  id: string,
  options: [value: string, text: string][],
  chosen: string,
  onChange: (value: string) => void,
): void {
  const select = byId(id) as HTMLSelectElement;
  const signature = JSON.stringify(options);
  if (select.dataset.options !== signature)
    select.replaceChildren(
      ...options.map(([value, text]) => Object.assign(make("option", "", text), { value })),
    );
  select.dataset.options = signature;
  select.value = chosen;
  select.onchange = () => {
    onChange(select.value);
  };
}

function drawRange({ scope: { recording }, state, change }: Context): void {
  const moments = recording.data.moments.map((seconds, index): [string, string] => [
    String(index),
    `${clockOf(recording, seconds)} (${duration(seconds)})`,
  ]);
  const last = moments.length - 1;
  const [from = 0, to = last] = state.range ? state.range.split("-").map(Number) : [];
  const choose = (start: number, end: number): void => {
    change({ range: start === 0 && end === last ? "" : `${start}-${end}` });
  };
  byId("range-control").hidden = !moments.length;
  setOptions("from", moments.slice(0, -1), String(from), (value) => {
    choose(Number(value), Math.max(to, Number(value) + 1));
  });
  setOptions("to", moments.slice(1), String(to), (value) => {
    choose(Math.min(from, Number(value) - 1), Number(value));
  });
}

export function drawControls(context: Context): void {
  const { scope, state, change } = context;
  drawRange(context);
  const choices = new Set([...processChoices(scope.recording.whole).keys(), state.process].filter(Boolean));
  const options = [...choices].map((choice): [string, string] => [
    choice,
    choice.replace(/^\[process (.*)\]$/, "$1"),
  ]);
  byId("process-control").hidden = !choices.size;
  setOptions("process", [["", "all"], ...options], state.process, (process) => {
    change({ process, zoom: "" });
  });
  fill(
    "scope-note",
    state.process &&
      "Stacks, holders and lines are those of this process. The answer, the chart and the findings' figures are the whole job's.",
  );
  byId("whole").hidden = !state.range && !state.process;
  byId("whole").onclick = () => {
    change({ range: "", process: "" });
    byId("title").focus();
  };
}
