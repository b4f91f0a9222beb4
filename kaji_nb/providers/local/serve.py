"""The server's process. It reads one line of JSON, answers with its URL, and lives as long as its parent.

It runs as a script, so it imports nothing of kaji_nb.
"""

import json
import os
import sys
import threading
import time
from typing import Any


def main() -> None:
    options = json.loads(sys.stdin.buffer.readline())
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever llama.cpp prints belongs in the log.
    threading.Thread(target=exit_with_parent, args=[options["parent"]], daemon=True).start()
    server = start(options)
    print(server.listening_address, file=answer, flush=True)
    threading.Event().wait()


def exit_with_parent(parent: int) -> None:
    if sys.platform == "win32":
        os.read(0, 1)
    else:
        # The end of stdin would not do here: the parent's forked workers keep the pipe open.
        while os.getppid() == parent:
            time.sleep(0.2)
    os._exit(0)


def start(options: dict[str, Any]) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = options["model"]
    params.chat_template = options["template"]
    params.n_ctx = options["context"]
    params.slot_save_path = options["states"]
    params.n_parallel = 1
    params.cache_ram_mib = 0  # By default, old prompts may pile up to 8 GB.
    params.n_cache_reuse = 32  # When the oldest turn leaves the history, the others are not read again.
    params.n_gpu_layers = -1  # As many as fit, where the wheel has Metal, CUDA or Vulkan.
    if len(xllamacpp.get_device_info()) == 1:  # On a CPU alone, flash attention writes more slowly.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [options["key"]]
    params.ui = params.endpoint_slots = False
    params.verbosity = 1  # Errors only.
    return xllamacpp.Server(params)


if __name__ == "__main__":
    main()
