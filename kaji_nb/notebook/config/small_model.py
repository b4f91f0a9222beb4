"""The prompt for small models. They imitate examples better than they follow rules, and read slowly.

After a change, measure again as docs/how-to/local-model.md describes.
"""

from kaji_nb.runtime.provider import Message, ToolCall

SYSTEM = (
    "You are a data assistant in a Jupyter notebook. "
    "The variables listed in <notebook> already hold the user's data: use them, and never create them again."
)

RUN_PYTHON_DESCRIPTION = "Run Python code on the user's variables and return its output."

# Digits and punctuation cost up to a token each, and these must still fit in 8,192 tokens.
HISTORY_CHARACTERS = 6_000
RESULT_CHARACTERS = 1_000


def _example(variable: str, question: str, code: str, result: str, answer: str) -> list[Message]:
    call = ToolCall(f"example_{variable.partition(':')[0]}", "run_python", {"code": code})
    return [
        Message("user", f"<notebook>\nVariables:\n- {variable}\n</notebook>\n\n{question}"),
        Message("assistant", tool_calls=[call]),
        Message("tool", result, tool_call_id=call.id, name=call.name),
        Message("assistant", answer),
    ]


EXAMPLES: list[Message] = [
    *_example(
        "days: DataFrame, 30 rows × 2 columns: sun (int64), rain (int64)",
        "Plot rain against sun.",
        "days.plot.scatter(x='sun', y='rain')",
        "<Axes: xlabel='sun', ylabel='rain'>",
        "Here is the plot of rain against sun.",
    ),
    *_example(
        "books: DataFrame, 52 rows × 2 columns: title (str), cents (int64)",
        "Add a column with the price in dollars.",
        "books['dollars'] = books['cents'] / 100",
        "(no output)",
        "I added the column `dollars` to `books`.",
    ),
    *_example(
        "pupils: DataFrame, 40 rows × 2 columns: name (str), score (int64)",
        "How many pupils have more than 50 in the score column?",
        "print((pupils['score'] > 50).sum())",
        "17",
        "17 pupils have a score above 50.",
    ),
    *_example(
        "trips: DataFrame, 90 rows × 2 columns: city (str), minutes (int64)",
        "Which city has the longest trips on average?",
        "trips.groupby('city')['minutes'].mean().sort_values(ascending=False)",
        "city\nLima    31.5\nOslo    18.2\nName: minutes, dtype: float64",
        "Lima has the longest trips, at 31.5 minutes on average.",
    ),
]
