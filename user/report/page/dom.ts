// Builds elements. Names come from the target and cannot be trusted, so a string always becomes a text node.

export type Child = Node | string | null | undefined | false;

function present(children: Child[]): (Node | string)[] {
  return children.filter((child): child is Node | string => Boolean(child));
}

export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  classes: string,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...present(children));
  return element;
}

/** `key` identifies the button, so that it gets the focus back when its section is drawn again. */
export function button(
  classes: string,
  key: string,
  onClick: () => void,
  ...children: Child[]
): HTMLButtonElement {
  const element = make("button", classes, ...children);
  element.dataset.key = key;
  element.addEventListener("click", onClick);
  return element;
}

export function byId(id: string): HTMLElement {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

export function inputById(id: string): HTMLInputElement {
  return byId(id) as HTMLInputElement;
}

/** Replaces an element's contents, and hides it if there are none. */
export function fill(id: string, ...children: Child[]): void {
  byId(id).replaceChildren(...present(children));
  byId(id).hidden = !present(children).length;
}

/** Draws a small curve of values at even steps. */
export function curve(values: number[]): SVGSVGElement | null {
  const [width, height] = [120, 32];
  const x = d3.scaleLinear([0, values.length - 1], [0, width]);
  const y = d3.scaleLinear([Math.min(...values), Math.max(...values)], [height - 1, 1]);
  const area = d3.area<number>(
    (_, index) => x(index),
    height,
    (value) => y(value),
  );
  const svg = d3
    .create("svg")
    .attr("class", "curve")
    .attr("width", width)
    .attr("height", height)
    .attr("aria-hidden", true);
  svg.append("path").attr("d", area(values));
  svg.append("path").attr("d", area.lineY1()(values));
  return svg.node();
}

/** Returns an element of an array whose length is known. */
export function at<Item>(items: ArrayLike<Item>, index: number): Item {
  return items[index] as Item;
}
