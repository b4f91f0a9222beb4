"""Put questions to a model through `%%kaji` in a real kernel, and beside it in a bare tool loop.

The model's code runs unasked. Each result is saved as it comes, with its transcript, so a run resumes.
"""

import argparse
import json
import re
import shlex
import tempfile
import time
from pathlib import Path
from statistics import mean, median

from benchmarks.answers import everyday
from benchmarks.answers.inside import MAX_STEPS
from benchmarks.answers.questions import Question, is_right, read_parts
from benchmarks.peers import CHECKOUT
from benchmarks.report import machine
from tests.support.kernel import Kernel, start_kernel

PATIENCE = 3_600
"""Seconds for one cell, which may include a download."""
PARTS = ("tuning", "held-out", "everyday")
LOOPS = ("kaji", "bare")

_INSIDE = "__import__('benchmarks.answers.inside').answers.inside"
_WARM_UP = Question("warm-up", "numbers = [1, 2]", "What is the sum of numbers?")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks answers", description=__doc__)
    parser.add_argument("--model", default="local", metavar="SPEC")
    parser.add_argument(
        "--questions", type=Path, default=CHECKOUT.parent / "shared/data/dabench", metavar="FOLDER"
    )
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="default: build/answers/SPEC")
    parser.add_argument("--part", choices=PARTS, action="append", help="default: all")
    parser.add_argument("--loop", choices=LOOPS, action="append", help="default: both")
    parser.add_argument("--first", type=int, metavar="N", help="only so many questions of each part")
    parser.add_argument("--id", action="append", help="only this question")
    options = parser.parse_args(arguments)
    results = options.results or CHECKOUT / "build/answers" / re.sub(r"[^\w.-]+", "-", options.model)
    names, parts = options.part or PARTS, {"everyday": everyday.QUESTIONS}
    if set(names) - parts.keys():
        if not (options.questions / "questions.jsonl").is_file():
            parser.error(f"{options.questions} has no questions.jsonl. Name the folder with --questions.")
        parts |= read_parts(options.questions)

    print(f"{options.model} on {machine()}. Transcripts are in {results}", flush=True)
    lines = [
        f"\n{'':18}{'right':>10}{'steps':>8}{'tokens in':>11}{'out':>6}{'median s':>10}{'unchecked':>11}"
    ]
    for loop in options.loop or LOOPS:
        files = {
            name: {
                results / loop / f"{question.id}.json": question
                for question in parts[name][: options.first]
                if question.id in (options.id or [question.id])
            }
            for name in names
        }
        if open_ones := {f: q for part in files.values() for f, q in part.items() if not f.exists()}:
            _ask_all(options.model, loop, open_ones)
        lines += [_summary(f"{loop}, {name}", list(part)) for name, part in files.items() if part]
    print(*lines, sep="\n")


def _ask_all(model: str, loop: str, questions: dict[Path, Question]) -> None:
    with tempfile.TemporaryDirectory() as folder, start_kernel({}, folder) as kernel:
        _run(kernel, f"__import__('sys').path.insert(0, {str(CHECKOUT)!r})\n%load_ext kaji_nb")
        first = _ask(kernel, model, loop, _WARM_UP, Path(folder))
        print(f"{loop}: loading the model and a first question took {first['seconds']:.0f} s", flush=True)
        for file, question in questions.items():
            result = _ask(kernel, model, loop, question, Path(folder))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".part").write_text(json.dumps(result, indent=1), encoding="utf-8")
            file.with_suffix(".part").replace(file)
            verdict = "right" if result["right"] else "WRONG"
            print(
                f"{loop} {question.id}: {verdict}, {result['steps']} steps, {result['seconds']:.0f} s",
                flush=True,
            )


def _ask(kernel: Kernel, model: str, loop: str, question: Question, folder: Path) -> dict:
    """In an empty namespace and a new session. A turn that fails is a wrong answer."""
    session, outcome = f"q{time.monotonic_ns()}", folder / "outcome.json"
    _run(kernel, f"%reset -f\n{question.setup}\n{_INSIDE}.keep_frames()")
    for prompt in (*question.earlier, question.prompt):
        magic = (
            f"%%kaji -m {shlex.quote(model)} --session {session} --allow write --live --max-steps {MAX_STEPS}"
        )
        code = f"{magic}\n{prompt}" if loop == "kaji" else f"{_INSIDE}.bare_turn{model, prompt, session}"
        started = time.monotonic()
        cell = kernel.finish(kernel.begin(code), PATIENCE)
        seconds = time.monotonic() - started
    if cell.error and question is _WARM_UP:  # Such as a missing key.
        raise SystemExit(cell.error)
    _run(kernel, f"{_INSIDE}.note{str(outcome), session, question.check}")
    result = json.loads(outcome.read_text(encoding="utf-8"))
    right = not cell.error and result.pop("holds") and is_right(result["answer"], question.labels)
    return {"right": right, "labels": question.labels, "seconds": seconds, "error": cell.error, **result}


def _run(kernel: Kernel, code: str) -> None:
    if (cell := kernel.run(code)).status != "ok":
        raise SystemExit(cell.error)


def _summary(title: str, files: list[Path]) -> str:
    results = [json.loads(file.read_text(encoding="utf-8")) for file in files]
    steps, read, written = (mean(r[key] for r in results) for key in ("steps", "tokens_in", "tokens_out"))
    right = f"{sum(r['right'] for r in results)} of {len(results)}"
    seconds, marked = median(r["seconds"] for r in results), sum(bool(r["unchecked"]) for r in results)
    return f"{title:18}{right:>10}{steps:>8.1f}{read:>11.0f}{written:>6.0f}{seconds:>10.1f}{marked:>11}"


if __name__ == "__main__":
    main()
