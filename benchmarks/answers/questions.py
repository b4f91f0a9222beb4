"""A folder of questions in the form of InfiAgent-DABench: `questions.jsonl`, and `tables/`."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

_FIELD = re.compile(r"@(\w+)\[(?:[^\[\]]|\[[^\[\]]*\])*\]")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Question:
    id: str
    setup: str
    """Code that makes the variables."""
    prompt: str
    labels: tuple[str, ...] = ()
    """The numbers and words that must stand in the answer."""
    check: str = "True"
    """What must hold in the kernel afterwards. It may use `calls`, `code`, `plots` and `intact`."""
    earlier: tuple[str, ...] = ()
    """Prompts that come first in the same conversation."""


def read_parts(folder: Path) -> dict[str, list[Question]]:
    """Two halves, by a hash of each id. Whoever changes the agent reads the transcripts of `tuning` only."""
    lines = (folder / "questions.jsonl").read_text(encoding="utf-8-sig").splitlines()
    questions = [_question(json.loads(line), folder) for line in lines if line.strip()]
    questions.sort(key=lambda question: hashlib.sha256(f"kaji:{question.id}".encode()).digest())
    half = len(questions) // 2
    return {"tuning": questions[:half], "held-out": questions[half:]}


def is_right(answer: str, labels: tuple[str, ...]) -> bool:
    """Every label stands in the answer: a word as a whole word, and a number to the label's decimals."""
    numbers = [float(found.replace(",", "")) for found in _NUMBER.findall(answer.replace("−", "-"))]

    def stands(label: str) -> bool:
        if not re.fullmatch(r"-?\d+(\.\d+)?", label):
            return bool(re.search(rf"(?<![\w-]){re.escape(label)}(?!\w)", answer, re.IGNORECASE))
        decimals = len(label.partition(".")[2])
        return any(round(number, decimals) == float(label) for number in numbers)

    return all(map(stands, labels))


def _question(entry: dict, folder: Path) -> Question:
    table = (folder / "tables" / entry["file_name"]).absolute()
    parts = entry["question"], entry["constraints"], _FIELD.sub(r"\1", entry["format"])
    setup = f"import pandas as pd\ndf = pd.read_csv({str(table)!r})"
    return Question(str(entry["id"]), setup, "\n".join(parts), tuple(label for _, label in entry["answers"]))
