/** The button "Keep as cells". It is added here, so that no saved file or export shows one that is dead. */

import { Notification } from "@jupyterlab/apputils";
import type { CodeCell } from "@jupyterlab/cells";
import type { IDisplayData } from "@jupyterlab/nbformat";
import type { NotebookPanel } from "@jupyterlab/notebook";

import { Cells } from "./cells";

const VERSION = 1;
const FOOTER = ".jp-OutputArea-output .kaji:not(.kaji-live) > .k-foot";

/** Written by `kaji_nb/notebook/document/keeping.py`. */
interface Plan {
  source: string;
  /** An output with `beside` stands for one of the interactive outputs below the card. */
  cells: { cell_type: string; source: string; outputs?: (IDisplayData | { beside: number })[] }[];
  warnings: string[];
}
type Piece = string | { picture: string } | { at: (string | number)[]; from: number; to: number };

export function offerKeeping(panel: NotebookPanel) {
  const observer = new MutationObserver((mutations) => {
    for (const { addedNodes } of mutations) {
      for (const node of addedNodes) {
        if (node instanceof Element) node.querySelectorAll(FOOTER).forEach((footer) => addButton(panel, footer));
      }
    }
  });
  observer.observe(panel.node, { childList: true, subtree: true });
  panel.disposed.connect(() => observer.disconnect());
}

function addButton(panel: NotebookPanel, footer: Element) {
  if (footer.querySelector(".k-keep")) return;
  const cell = panel.content.widgets.find((each) => each.node.contains(footer)) as CodeCell | undefined;
  if (!cell || !cardOf(cell) || panel.context.model.readOnly) return;
  const button = footer.appendChild(document.createElement("button"));
  button.className = "k-keep";
  button.textContent = "Keep as cells";
  button.title = "Put this turn's prompt, code and answer in its place, as ordinary cells";
  button.onclick = () => {
    try {
      keep(panel, cell);
    } catch (error) {
      Notification.error(`Nothing was kept. ${(error as Error).message}`, { autoClose: 10_000 });
    }
  };
}

function outputsOf(cell: CodeCell) {
  return cell.model.outputs.toJSON() as IDisplayData[];
}

function cardOf(cell: CodeCell) {
  return outputsOf(cell).find(({ metadata }) => (metadata?.kaji_keep as { version?: number })?.version === VERSION);
}

function keep(panel: NotebookPanel, cell: CodeCell) {
  const card = cardOf(cell)!;
  const plan = unpacked(card.metadata.kaji_keep, (piece) => textOf(piece, card, outputsOf(cell))) as Plan;
  const source = cell.model.sharedModel.getSource();
  if (source.trim() !== plan.source) throw new Error("The prompt has changed since this answer. Run it first.");
  // The plan comes from the file, so it has no say in what is trusted.
  const { trusted } = cell.model;
  const beside = outputsOf(cell).filter(
    ({ data, metadata }) => data && !Object.keys(metadata).some((name) => name.startsWith("kaji")),
  );
  const cells = plan.cells.map(({ cell_type, source, outputs }) => {
    if (cell_type !== "code") return { cell_type: "markdown", source, metadata: {} };
    const shown = outputs!.flatMap((output) => ("beside" in output ? (beside[output.beside as number] ?? []) : output));
    return { cell_type, source, metadata: { trusted }, execution_count: null, outputs: shown };
  });
  const index = panel.content.widgets.indexOf(cell);
  new Cells(panel).replace(cell.model.id, source, cells);
  panel.content.activeCellIndex = index;
  void panel.content.activeCell?.ready.then(() => panel.content.activeCell?.node.focus({ preventScroll: true }));
  for (const warning of plan.warnings) Notification.warning(warning, { autoClose: 15_000 });
}

/** A long text stands in a plan as `{$: pieces}`, which point to where the cell has it already. */
function unpacked(value: unknown, text: (piece: Piece) => string): unknown {
  if (Array.isArray(value)) return value.map((each) => unpacked(each, text));
  if (typeof value !== "object" || value === null) return value;
  if ("$" in value) return (value.$ as Piece[]).map(text).join("");
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, unpacked(each, text)]));
}

function textOf(piece: Piece, card: IDisplayData, outputs: IDisplayData[]) {
  if (typeof piece === "string") return piece;
  if ("picture" in piece) return pictureAt(piece.picture, card, outputs);
  let value: unknown = card.metadata.kaji;
  for (const step of piece.at) {
    value = (value as Record<string, unknown> | undefined)?.[step];
    if (String(step).endsWith(":json")) value = JSON.parse(value as string);
  }
  if (typeof value !== "string") throw new Error("The turn's record is damaged.");
  return [...value].slice(piece.from, piece.to).join(""); // Python counts code points.
}

function pictureAt(place: string, card: IDisplayData, outputs: IDisplayData[]) {
  const joined = (text: unknown) => [text].flat().join("");
  const own = outputs.find(({ metadata }) => metadata?.kaji_picture === place)?.data;
  if (own) return joined(Object.entries(own).find(([kind]) => kind.startsWith("image/"))?.[1]);
  const page = new DOMParser().parseFromString(joined(card.data["text/html"]), "text/html");
  const address = [...page.images].find((image) => image.dataset.place === place)?.getAttribute("src");
  const [kind, data] = address?.split(";base64,") ?? [];
  if (!data) throw new Error("A picture of this turn is gone. Run it again first.");
  if (kind !== "data:image/svg+xml") return data;
  return new TextDecoder().decode(Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0)));
}
