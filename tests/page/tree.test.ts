// Properties of the flame graph's tree, on seeded random stacks.
import assert from "node:assert/strict";
import { test } from "node:test";

import type { Label } from "../../user/report/page/data";
import { formatState, parseState } from "../../user/report/page/state";
import { buildTree, commonStart, descend, sumOf, type Row, type TreeNode } from "../../user/report/page/tree";

const LABELS: Label[] = ["a", "b", "c", "d", "e"].map((text) => ({ text, role: "own" }));

function randomBelow(seed: number): (end: number) => number {
  return (end) => (seed = (seed * 48271) % 2147483647) % end;
}

/** Every stack ends in the same label, so a frame's children have all of its bytes. */
function randomRows(below: (end: number) => number): Row[] {
  const leaf: Label = { text: "leaf", role: "kind" };
  return Array.from({ length: 1 + below(200) }, () => ({
    labels: [...Array.from({ length: below(7) }, () => LABELS[below(LABELS.length)] as Label), leaf],
    bytes: 1 + below(1000),
    objects: 0,
    gained: 0,
  }));
}

function checkedCount(node: TreeNode): number {
  if (node.label.role === "own")
    assert.equal(
      node.children.reduce((sum, child) => sum + child.value, 0),
      node.value,
    );
  return node.children.reduce(
    (sum, child) => sum + checkedCount(child),
    node.label.role === "merged" ? 0 : 1,
  );
}

void test("merging narrow frames loses no bytes, and keeps to the limit", () => {
  for (let seed = 1; seed <= 300; seed++) {
    const below = randomBelow(seed);
    const [rows, limit] = [randomRows(below), below(80)];
    const tree = buildTree(descend(rows, []), below(2000), limit);
    assert.equal(tree.value, sumOf(rows, "bytes"));
    assert.ok(checkedCount(tree) <= limit + 1);
  }
});

void test("a zoom has exactly the stacks that start with its frames", () => {
  for (let seed = 1; seed <= 300; seed++) {
    const below = randomBelow(seed);
    const rows = randomRows(below);
    const frames = (rows[below(rows.length)] as Row).labels.slice(0, below(4)).map((label) => label.text);
    const wanted = rows.filter((row) => frames.every((text, depth) => row.labels[depth]?.text === text));
    assert.deepEqual(descend(rows, [...frames, "missing"]).at(-1)?.rows, wanted);
    assert.deepEqual(commonStart(wanted).slice(0, frames.length), frames);
  }
});

void test("any choice survives the URL", () => {
  const below = randomBelow(1);
  const characters = ["#", "&", "=", "+", "%", " ", "\n", "<", "é", "a"];
  for (let round = 0; round < 300; round++) {
    const text = (): string =>
      Array.from({ length: below(6) }, () => characters[below(characters.length)]).join("");
    const state = { ...parseState(""), search: text(), zoom: text(), line: text() };
    assert.deepEqual(parseState(new URL(`file:///a${formatState(state)}`).hash), state);
  }
});
