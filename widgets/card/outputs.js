// The card's place among its cell's outputs, where JupyterLab does not keep it up itself.

const WIDGET = "application/vnd.jupyter.widget-view+json";

/** The notebook's model is no public interface. Without it, what rests on it does not happen. */
const notebookOf = (model) => model.widget_manager?.context?.model;

/** The outputs that hold this card, and its place among them. */
function findCard(model) {
  for (const { outputs } of notebookOf(model)?.cells ?? []) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      if (outputs.get(index).data[WIDGET]?.model_id === model.get("cell").widget) return { outputs, index };
    }
  }
  return undefined;
}

/** After a reload, JupyterLab routes nothing to the running cell, and may not even have saved its card. */
function restoreCard(model, source) {
  const notebook = notebookOf(model);
  const { id, widget } = model.get("cell");
  if (!notebook?.cells || !id) return;
  const find = () => [...notebook.cells].find((cell) => cell.id === id);
  if (!find()) notebook.sharedModel.addCell({ cell_type: "code", id, source });
  const cell = find();
  if (!cell?.outputs || (findCard(model) && cell.trusted)) return;
  cell.outputs.clear(); // They are from an earlier run.
  cell.trusted = true;
  const view = { model_id: widget, version_major: 2, version_minor: 1 };
  cell.outputs.add({ output_type: "display_data", data: { [WIDGET]: view }, metadata: {} });
}

function replaceCard(model, [first, ...rest]) {
  const card = findCard(model);
  card?.outputs.set(card.index, first ?? { output_type: "display_data", data: { "text/plain": "" }, metadata: {} });
  for (const output of rest) card?.outputs.add(output);
}

/** In a shared notebook, the page that ran the cell may still be there. Two that wrote at once would leave two cards. */
function finishForAnotherPage(model, outputs) {
  if (notebookOf(model)?.collaborative) setTimeout(() => replaceCard(model, outputs), 3000 + 2000 * Math.random());
  else replaceCard(model, outputs);
}
