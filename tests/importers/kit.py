"""Writes DeepSeek Harness logs of each version, with contents of our own."""

import json
import sys
import zipfile
from contextlib import contextmanager

from kaji_nb.importers.load import load
from kaji_nb.runtime.history import History
from kaji_nb.transcript.export import export

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

EARLY = -1
"""Version 0, with flat payloads."""
VERSIONS = (EARLY, 0, 1, 2, 3, 4)
START = 1_783_000_000_000
USAGE = {"inputTokens": 10, "outputTokens": 5, "cacheReadTokens": 100}
MODEL = {"provider": "deepseek-official", "model": "deepseek-v4-flash"}


def said(text):
    return [{"type": "text", "text": text}]


class Log:
    """Each row is 10 ms after the one before."""

    def __init__(self, version=4, id="s1", start=START, **header):
        self.version, self.seq, self.now = version, 0, start
        self.rows = [{"type": "session", "version": max(version, 0), "id": id, "createdAt": start, **header}]

    def add(self, type, data=None, **envelope):
        self.now += 10
        self.rows.append({"type": type, "seq": self.seq, "time": self.now, "data": data or {}, **envelope})
        self.seq += 1
        return self.seq - 1

    def user(self, text, source="user", **envelope):
        message = {"content": said(text), "source": {"kind": source}}
        return self.add("user/message", message, **{"surfaceOp": "append", **envelope})

    def begin(self, prompt):
        self.add("turn/start")
        self.add("step/start")
        if prompt:
            self.user(prompt)
        self.add("request/header", {"header": {"config": MODEL, "tools": "{{tools}}"}})

    @contextmanager
    def turn(self, prompt, reason="completed", **why):
        self.begin(prompt)
        yield self
        self.add("step/end")
        self.add("turn/end", {"reason": {"kind": reason, **why}})

    def stream(self, blocks, finish="stop", piece=4):
        """Up to version 1 the chunks are rows. From 2 on they are returned, for the message to carry."""
        rows = []
        for index, block in enumerate(blocks):
            kind, whole = block["type"], block.get("text") or block["arguments"]
            pieces = [whole[n : n + piece] for n in range(0, len(whole), piece)]
            named = {key: block[key] for key in ("id", "name") if key in block}
            one, many = ("argumentsDelta", "args") if named else ("text", "texts")
            rows.append({"type": "block-start", "index": index, "blockType": kind})
            if self.version == EARLY:
                rows += [{"type": f"{kind}-delta", "index": index, **named, one: part} for part in pieces]
            else:
                gaps = [1] * (len(pieces) - 1)
                rows.append({"type": f"{kind}-chunks", "index": index, "dt": gaps, **named, many: pieces})
            rows.append({"type": "block-end", "index": index, "block": block})
        rows += [{"type": "usage", "usage": USAGE}, {"type": "finish", "reason": {"kind": finish}}]
        return [carried for row in rows if (carried := self._chunk(row))]

    def _chunk(self, row):
        if "dt" not in row:
            if self.version >= 2:
                return {"type": "chunk", "time": self.now, "chunk": row}
            self.add("assistant/chunk", {"turn": 1, "step": 1, "chunk": row})
            return None
        at, self.now = self.now, self.now + len(row["dt"])
        if self.version >= 2:
            return {**row, "time0": at}
        self.rows.append({"type": row.pop("type"), "seq0": self.seq, "time0": at, "data": row})
        self.seq += len(row["dt"]) + 1
        return None

    def answer(self, text="", thinking="", calls=(), streams=True, **extra):
        blocks = [{"type": "reasoning", "text": thinking}] * bool(thinking) + said(text) * bool(text)
        for id, name, arguments in calls:
            written = arguments if isinstance(arguments, str) else json.dumps(arguments)
            blocks.append({"type": "tool-call", "id": id, "name": name, "arguments": written})
        stream = self.stream(blocks, "tool-calls" if calls else "stop") if streams else []
        data = {"message": {"role": "assistant", "content": blocks, "source": {"kind": "model", **MODEL}}}
        if self.version == EARLY:
            data = {"content": blocks, "provenance": MODEL}
        data |= {"usage": USAGE, **({"stream": stream} if stream else {}), **extra}
        return self.add("assistant/message", data, surfaceOp="append")

    def call(self, id, name, arguments):
        self.answer(calls=[(id, name, arguments)])
        self.add("tool/call", {"callId": id, "name": name, "arguments": json.dumps(arguments)})

    def result(self, id, content, failed=False, op="append", **extra):
        body = {"content": said(content) if isinstance(content, str) else content, "isError": failed}
        data = {"message": {"role": "user", "content": [{"type": "tool-result", "toolCallId": id, **body}]}}
        if self.version == EARLY:
            data = {"callId": id, **body}
        elif self.version >= 4:
            data = {"message": {"role": "tool", "toolCallId": id, **body}}
        self.add("tool/result", data | extra, surfaceOp=op)

    def tool(self, id, name, arguments, content, **extra):
        self.call(id, name, arguments)
        self.result(id, content, **extra)
        self.add("step/end")
        self.add("step/start")

    @property
    def lines(self):
        return [json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in self.rows]

    @property
    def data(self):
        return "".join(self.lines).encode("utf-8", "backslashreplace")

    @property
    def frames(self):
        return [zstd.compress(line.encode()) for line in self.lines]


def sample(version=4, **header):
    log = Log(version, **header)
    with log.turn("How many rows has café.csv?"):
        log.user("The sandbox is read-only.", source="runtime-context")
        log.tool("c1", "bash", {"command": "wc -l café.csv", "description": "Count rows"}, "42 café.csv\n")
        log.answer("It has 41 rows.", thinking="One line is the header.")
    with log.turn("Thanks"):
        log.answer("You are welcome.")
    return log


def child(prompt, answer, parent="s1", id="kid", label="", **header):
    log = Log(id=id, parentSession=parent, origin="subagent", **header)
    log.add("subagent/descriptor", {"label": label})
    with log.turn(prompt):
        log.tool("c1", "read", {"file_path": "a.txt"}, "alpha")
        log.answer(answer)
    return log


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def loaded(folder, content, **options):
    """Whatever loads must be fit to resume: calls and results pair up."""
    path = folder / "log"
    path.write_bytes(getattr(content, "data", content))
    session = load(path, **options)
    History(session.events).window(None, None)
    return session


def turns_of(session):
    return json.loads(export(session, "json"))["turns"]


def of_kind(session, kind):
    return [event for event in session.events if isinstance(event, kind)]
