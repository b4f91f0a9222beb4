/** Reading and changing cells through the notebook's model, which also has those that were never drawn. */

import type { ICellModel, ICodeCellModel } from "@jupyterlab/cells";
import type { ICell, IOutput } from "@jupyterlab/nbformat";
import type { NotebookPanel } from "@jupyterlab/notebook";

import { holdingView } from "./scroll";

/** A server closes the connection at a message of 10 MB, and a character may take three bytes. */
const MAX_CHARACTERS = 3_000_000;

export interface Changes {
  source?: string;
  outputs?: IOutput[];
  execution_count?: number | null;
  trusted?: boolean;
  running?: boolean;
}

export class Cells {
  constructor(private readonly panel: NotebookPanel) {}

  private get model() {
    return this.panel.context.model;
  }

  list(queued: Map<string, string>) {
    const cells = [...this.model.cells];
    const sources = cells.map((cell) => cell.sharedModel.getSource());
    const fits = sources.reduce((sum, source) => sum + source.length, 0) < MAX_CHARACTERS / 2;
    const most = fits ? undefined : Math.floor(MAX_CHARACTERS / 2 / cells.length);
    return cells.map((cell, index) => {
      const code = cell.type === "code" ? (cell as ICodeCellModel) : null;
      return {
        id: cell.id,
        cell_type: cell.type,
        source: sources[index]!.slice(0, most),
        execution_count: code?.executionCount ?? null,
        error: code ? errorOf(code) : "",
        queued: queued.get(cell.id) ?? "",
      };
    });
  }

  get(id: string): ICell {
    const model = this.model.cells.get(this.indexOf(id));
    const cell = { ...model.toJSON(), id } as ICell;
    let room = MAX_CHARACTERS - JSON.stringify({ ...cell, outputs: [] }).length;
    if (room < 0) throw new Error("it is larger than 3 MB");
    if (cell.cell_type !== "code") return cell;
    const outputs = (cell.outputs as IOutput[]).map((output) => {
      const size = JSON.stringify(output).length;
      if (size > room) return { output_type: "stream", name: "stderr", text: "[An output of over 3 MB]\n" };
      room -= size;
      return output;
    });
    return { ...cell, outputs, metadata: { ...cell.metadata, trusted: model.trusted } };
  }

  insert(after: string | null, cells: ICell[]) {
    const ids = this.model.sharedModel.cells.map((cell) => cell.id);
    const index = after === null ? 0 : ids.indexOf(after) + 1 || ids.length;
    const absent = cells.filter((cell) => !ids.includes(cell.id as string));
    this.inOneStep(() => this.model.sharedModel.insertCells(index, absent));
  }

  update(id: string, expected: string, changes: Changes) {
    const cell = this.model.cells.get(this.indexOf(id, expected, changes.source));
    holdingView(this.panel.content, () => this.change(cell, changes));
  }

  private change(cell: ICellModel, changes: Changes) {
    if (changes.source !== undefined && changes.source !== cell.sharedModel.getSource()) {
      this.stopCapturing();
      (cell.sharedModel as Undoable).undoManager?.stopCapturing();
      cell.sharedModel.setSource(changes.source);
    }
    if (cell.type !== "code") return;
    const code = cell as ICodeCellModel;
    if (changes.outputs) code.outputs.clear(); // First, so that the old ones are never drawn as trusted.
    if (changes.trusted !== undefined) code.trusted = changes.trusted;
    if (changes.outputs) code.outputs.fromJSON(changes.outputs);
    if (changes.execution_count !== undefined) code.executionCount = changes.execution_count;
    if (changes.running !== undefined) code.executionState = changes.running ? "running" : "idle";
  }

  replace(id: string, expected: string, cells: ICell[]) {
    const index = this.indexOf(id, expected);
    this.inOneStep(() => {
      this.model.sharedModel.insertCells(index + 1, cells);
      this.model.sharedModel.deleteCell(index);
    });
  }

  /** With `sources`, the cell must still hold one of them. */
  private indexOf(id: string, ...sources: (string | undefined)[]) {
    const index = this.model.sharedModel.cells.findIndex((cell) => cell.id === id);
    if (index < 0) throw new Error("missing");
    if (sources.length && !sources.includes(this.model.sharedModel.cells[index]!.getSource())) {
      throw new Error("changed");
    }
    return index;
  }

  private inOneStep(change: () => void) {
    this.stopCapturing();
    holdingView(this.panel.content, () => this.model.sharedModel.transact(change));
    this.stopCapturing();
  }

  /** Else one `z` would take back all of the last half second. */
  private stopCapturing() {
    (this.model.sharedModel as Undoable).undoManager?.stopCapturing();
  }
}

interface Undoable {
  undoManager?: { stopCapturing(): void } | null;
}

function errorOf({ outputs }: ICodeCellModel) {
  for (let index = outputs.length - 1; index >= 0; index--) {
    if (outputs.get(index).type !== "error") continue;
    const { ename, evalue } = outputs.get(index).toJSON() as { ename: string; evalue: string };
    return `${ename}: ${evalue}`.slice(0, 500);
  }
  return "";
}
