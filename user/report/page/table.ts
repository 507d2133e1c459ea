// A table that can be sorted by any column, and that shows its rows a part at a time.
import { button, byId, fill, make, type Child } from "./dom";
import { count } from "./format";

const ROWS_AT_FIRST = 12;

export interface Column<Item> {
  key: string;
  title: string;
  value: (item: Item) => number | string;
  /** Only a column of numbers has it. */
  format?: (value: number) => string;
  cell?: (item: Item) => Child;
}

export interface Table<Item> {
  id: string;
  columns: Column<Item>[];
  items: Item[];
  /** A column's key, after "-" for descending order. */
  order: string;
  /** Without it, the order is fixed. */
  onOrder?: (order: string) => void;
  classOf?: (item: Item) => string;
}

const limits = new Map<string, number>();
const collator = new Intl.Collator("en", { numeric: true });

/** Empty cells come last in either order. */
export function sorted<Item>(items: Item[], column: Column<Item> | undefined, isDescending: boolean): Item[] {
  if (!column) return items;
  const compare = (a: number | string, b: number | string): number =>
    typeof a === "number" ? a - Number(b) : collator.compare(a, String(b));
  return items
    .map((item) => ({ item, value: column.value(item) }))
    .sort(
      (a, b) =>
        Number(a.value === "") - Number(b.value === "") ||
        (isDescending ? -1 : 1) * compare(a.value, b.value),
    )
    .map(({ item }) => item);
}

function heading<Item>({ id, order, onOrder }: Table<Item>, column: Column<Item>): HTMLElement {
  const [ascending, descending] = [column.key, `-${column.key}`];
  const first = column.format ? descending : ascending;
  const next = order !== first ? first : first === ascending ? descending : ascending;
  const cell = make(
    "th",
    `${column.key} ${column.format ? "number" : ""}`,
    onOrder
      ? button(
          "link",
          `${id} by ${column.key}`,
          () => {
            onOrder(next);
          },
          column.title,
        )
      : column.title,
  );
  if (order === ascending || order === descending)
    cell.setAttribute("aria-sort", order === ascending ? "ascending" : "descending");
  return cell;
}

function cellOf<Item>(item: Item, column: Column<Item>): HTMLElement {
  const value = column.value(item);
  const text = column.format ? value !== 0 && column.format(Number(value)) : String(value);
  const cell = make(
    "td",
    `${column.key} ${column.format ? "number" : ""}`,
    column.cell ? column.cell(item) : text,
  );
  if (column.format && value) cell.title = count(Number(value));
  return cell;
}

export function drawTable<Item>(table: Table<Item>): void {
  const { id, columns, order } = table;
  const limit = limits.get(id) ?? ROWS_AT_FIRST;
  const items = sorted(
    table.items,
    columns.find((column) => column.key === order.replace(/^-/, "")),
    order.startsWith("-"),
  );
  const rows = items
    .slice(0, limit)
    .map((item) => make("tr", table.classOf?.(item) ?? "", ...columns.map((column) => cellOf(item, column))));
  const showMore = (): void => {
    limits.set(id, 4 * limit);
    drawTable(table);
    byId(id)
      .querySelector<HTMLElement>(`tbody tr:nth-child(${limit + 1}) button`)
      ?.focus();
  };
  fill(
    id,
    make(
      "table",
      "",
      make("thead", "", make("tr", "", ...columns.map((column) => heading(table, column)))),
      make("tbody", "", ...rows),
    ),
    !items.length && make("p", "aside", "There are no rows."),
    items.length > limit && button("more", `${id} more`, showMore, `Show more of ${count(items.length)}`),
  );
}

/** Returns the items that contain every word of the filter, in any case. */
export function filtered<Item>(items: Item[], filter: string, textOf: (item: Item) => string): Item[] {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  return items.filter((item) => words.every((word) => textOf(item).toLowerCase().includes(word)));
}
