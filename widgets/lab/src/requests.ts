/** Answers the kernel's requests. docs/contributing/cell-requests.md describes them. */

import type { ICell } from "@jupyterlab/nbformat";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { Kernel } from "@jupyterlab/services";

import { Cells, type Changes } from "./cells";

type Request = { client: string } & (
  | { op: "hello"; since: string }
  | { op: "list" }
  | { op: "get"; cell: string }
  | { op: "insert"; after: string | null; cells: ICell[] }
  | { op: "update"; cell: string; expected: string; changes: Changes }
  | { op: "replace"; cell: string; expected: string; cells: ICell[] }
);

/** By client id. Of two notebooks on one kernel only one hears comms, and it answers for both. */
const connections = new Map<string, Connection>();

class Connection {
  private readonly began = Date.now();
  /** For each cell that was sent and has not ended, the id of its request. */
  private readonly queued = new Map<string, string>();

  constructor(
    private readonly cells: Cells,
    private readonly kernel: Kernel.IKernelConnection,
  ) {
    kernel.anyMessage.connect((_, { msg }) => {
      const { header, metadata, parent_header } = msg;
      if (header.msg_type === "execute_request" && typeof metadata.cellId === "string") {
        this.queued.set(metadata.cellId, header.msg_id);
      } else if (header.msg_type === "execute_reply" && "msg_id" in parent_header) {
        for (const [cell, request] of this.queued) if (request === parent_header.msg_id) this.queued.delete(cell);
      }
    });
    kernel.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) this.queued.clear();
    });
    kernel.registerCommTarget("kaji.cells", (comm, { content }) => {
      const request = content.data as unknown as Request;
      // Every page on this kernel hears a request. A reloaded one may stand in for its former self.
      const isNewer = request.op === "hello" && this.began > Date.parse(request.since);
      const connection = isNewer ? this : connections.get(request.client);
      if (!connection) return;
      try {
        comm.send({ result: (connection.answer(request) ?? null) as never });
      } catch (error) {
        comm.send({ error: error instanceof Error ? error.message : String(error) });
      }
    });
  }

  private answer(request: Request): unknown {
    switch (request.op) {
      case "hello":
        return this.kernel.clientId;
      case "list":
        return this.cells.list(this.queued);
      case "get":
        return this.cells.get(request.cell);
      case "insert":
        return this.cells.insert(request.after, request.cells);
      case "update":
        return this.cells.update(request.cell, request.expected, request.changes);
      case "replace":
        return this.cells.replace(request.cell, request.expected, request.cells);
      default:
        throw new Error("the page has an older kaji-nb than the kernel");
    }
  }
}

export function serve(panel: NotebookPanel) {
  const connect = () => {
    const kernel = panel.sessionContext.session?.kernel;
    if (!kernel) return;
    const connection = new Connection(new Cells(panel), kernel);
    connections.set(kernel.clientId, connection);
    kernel.disposed.connect(() => {
      if (connections.get(kernel.clientId) === connection) connections.delete(kernel.clientId);
    });
  };
  connect();
  panel.sessionContext.kernelChanged.connect(connect);
}
