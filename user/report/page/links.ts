// The buttons that lead from a source line or a holder to exactly its stacks or reference paths.
import { lineKey } from "./data";
import { button, make, type Child } from "./dom";
import { pathRows } from "./rows";
import type { Context } from "./scope";
import { NO_SELECTION } from "./state";
import { commonStart } from "./tree";
import type { SourceLine } from "./types";

export function placeOf({ scope }: Context, line: SourceLine, kind = ""): Child[] {
  const name =
    line.function === null ? scope.recording.kindName(kind) : scope.recording.functionName(line.function);
  return [line.file !== null && make("b", "", `${line.file}:${line.line ?? ""} `), make("span", "", name)];
}

/** With an empty `kind`, the button shows all the line's host memory. */
export function lineLink(
  context: Context,
  section: string,
  line: SourceLine,
  kind: string,
  measure: string,
): HTMLElement {
  const isGpu = context.scope.recording.data.labels.kinds.some((it) => it.key === kind && it.is_gpu);
  const view = !isGpu ? measure : measure === "live" ? "gpu" : `gpu-${measure}`;
  const show = (): void => {
    context.showStacks({ ...NO_SELECTION, view, line: lineKey(line), kind });
  };
  const link = button("link", `${section} ${lineKey(line)} ${kind}`, show, ...placeOf(context, line, kind));
  link.title = "Show its stacks";
  return link;
}

/** Returns plain text if the holder's reference paths are not known. */
export function holderLink(context: Context, section: string, id: string | null, name: string): HTMLElement {
  if (!id) return make("b", "", name);
  const show = (): void => {
    const zoom = commonStart(pathRows(context.scope, id)).join("\n");
    context.showStacks({ ...NO_SELECTION, view: "holders", holder: id, zoom });
  };
  const link = button("link", `${section} ${id} ${name}`, show, make("b", "", name));
  link.title = "Show its reference paths";
  return link;
}
