/** What the user is looking at stays in its place, though cells above it come, go or grow. */

import type { Notebook } from "@jupyterlab/notebook";

interface Windowed {
  viewModel: { getSpan(first: number, last: number): [top: number, height: number] };
}

/** Only a fully windowed notebook needs it: in others the browser does this. */
export function holdingView(notebook: Notebook, change: () => void) {
  const outer = notebook.outerNode;
  const { top } = outer.getBoundingClientRect();
  const isWindowed = notebook.notebookConfig.windowingMode === "full";
  const first = isWindowed && notebook.widgets.find((cell) => cell.inViewport && cell.node.getBoundingClientRect().bottom > top);
  if (!first) return change();
  // The page is drawn later, from these offsets. They hold estimates for the cells that are out of view.
  const offset = () => {
    const index = notebook.widgets.indexOf(first);
    return (notebook as unknown as Windowed).viewModel.getSpan(index, index)[0];
  };
  const before = offset();
  change();
  if (notebook.widgets.includes(first)) outer.scrollTop += offset() - before;
}
