/** What the user is looking at stays in its place, though cells above it come, go or grow. */

import type { Notebook } from "@jupyterlab/notebook";

/** A windowed notebook first estimates a cell's height, and measures it some frames later. */
const FRAMES = 20;

const holding = new WeakMap<Notebook, number>();

/** Call it before the change. Only a fully windowed notebook needs it: in others the browser does this. */
export function holdView(notebook: Notebook, changed: number) {
  const outer = notebook.outerNode;
  const { top } = outer.getBoundingClientRect();
  const first = notebook.widgets.findIndex(({ node }) => node.isConnected && node.getBoundingClientRect().bottom > top);
  if (notebook.notebookConfig.windowingMode !== "full" || first <= changed) return;
  const isHeld = holding.has(notebook);
  holding.set(notebook, FRAMES);
  if (isHeld) return;

  const { node } = notebook.widgets[first]!;
  const offset = () => node.getBoundingClientRect().top + outer.scrollTop; // The user's own scrolling leaves it as it is.
  let last = offset();
  const follow = () => {
    const left = holding.get(notebook)! - 1;
    if (!left || !node.offsetParent) return void holding.delete(notebook);
    holding.set(notebook, left);
    const now = offset();
    if (now !== last) outer.scrollTop += now - last;
    last = now;
    requestAnimationFrame(follow);
  };
  requestAnimationFrame(follow);
}
