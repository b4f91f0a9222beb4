import type { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { EditorExtensionRegistry, IEditorExtensionRegistry } from "@jupyterlab/codemirror";
import { INotebookTracker } from "@jupyterlab/notebook";

import { offerKeeping } from "./keep";
import { prose } from "./prose";
import { serve } from "./requests";

/** A card's sign asks for this, since only the notebook can find a cell that it has not drawn. */
async function reveal(app: JupyterFrontEnd, notebooks: INotebookTracker, path: string, id: string) {
  const panel = notebooks.find((each) => each.context.path === path);
  const cell = panel?.content.widgets.find((each) => each.model.id === id);
  if (!panel || !cell) return;
  app.shell.activateById(panel.id);
  await panel.content.scrollToCell(cell, "end");
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "kaji-nb:cells",
  description: "Lets kaji-nb read and write the cells of the open notebook.",
  autoStart: true,
  requires: [INotebookTracker, IEditorExtensionRegistry],
  activate(app, notebooks: INotebookTracker, editors: IEditorExtensionRegistry) {
    editors.addExtension({
      name: "kaji-prose",
      factory: () => EditorExtensionRegistry.createImmutableExtension(prose),
    });
    notebooks.widgetAdded.connect((_, panel) => {
      serve(panel);
      offerKeeping(panel);
    });
    document.addEventListener("kaji:reveal", (event) => {
      const { path, cell } = (event as CustomEvent<{ path: string; cell: string }>).detail;
      void reveal(app, notebooks, path, cell);
    });
  },
};

export default plugin;
