from random import Random

import pytest

from kaji_nb import Agent, tool
from kaji_nb.events.numbers import unchecked_numbers
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.testing import ScriptedProvider


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("The mean is 3.14.", "3.141592"),
        ("It is 2.5, or about 3.", "2.5"),
        ("Sales rose by 12.3%, that is 12 percent.", "0.12345"),
        ("A share of $12.3\\%$.", "12.345"),
        ("There are 1,234,567 rows: 1.2M, or 1.23 million, or 1,235k.", "1234567"),
        ("Es sind 1.234.567,89 oder 1 234 568.", "1234567.891"),
        ("About 1,200 people.", "np.int64(1234)"),
        ("It made 1,200,000.", "Revenue: $1.2M"),
        ("It fell by 3.2.", "-3.2"),
        ("p = 0.00001, or 1e-5, and r = .57", "1.02e-05 0.5712"),
        ("The second is 234.", "1,234,7"),
        ("From 10-20.", "10 20"),
        ("On 2024-03-05 at 14:30, on 5/3/2024, on March 5, 2024, on 7 May, and in 2023 and 2024.", ""),
        ("## 1. Findings\n\n2. Next [3]\n3) Step 4, the 2nd in Q3, with `df.head(5)` and v1.2.3", ""),
        ("See https://example.org/7 and\n\n```python\nx = 99\n```", ""),
    ],
)
def test_a_backed_number_or_one_that_claims_nothing_is_not_marked(answer, source):
    assert unchecked_numbers(answer, [source]) == []


@pytest.mark.parametrize(
    ("answer", "source", "expected"),
    [
        ("The mean is 3.15, from 7 rows.", "3.141592 7", ["3.15"]),
        ("It is **42**. Yes, 42, or `43`.", "420 4.2", ["42", "43"]),
        ("It rose 13% to 1.3M, or -1,250.50.", "0.124 1234567", ["13%", "1.3M", "-1,250.50"]),
        ("The total is 2000, and 100 are left.", "2400 140", ["2000", "100"]),
        ("平均是42。", "", ["42"]),
        ("It is 1e999 or " + "9" * 400, "1e999", ["1e999", "9" * 400]),
    ],
)
def test_the_others_are_listed_as_written(answer, source, expected):
    assert unchecked_numbers(answer, ["", source]) == expected


def test_a_turn_is_backed_by_results_prompts_and_earlier_turns_but_not_by_the_models_own_words():
    @tool(risk="read")
    def count() -> int:
        """Count the rows."""
        return 344

    answers = [ToolCall("c1", "count", {})], "344 rows of 17 kinds, at most 500.", "344, 17 and 8."
    agent = Agent(ScriptedProvider(*answers), tools=[count], system="There are 8 sites.")

    assert agent.run("Are there at most 500?").unchecked == ["17"]
    assert agent.run("Again").unchecked == ["17"]


def test_any_jumble_of_digits_backs_itself():
    random = Random(0)
    pieces = [*"0123456789.,.,  eE-+%kM'_\n", "٣", "{,}", "000", "\u202f", " million"]
    for _ in range(2_000):
        text = "".join(random.choices(pieces, k=12))
        for number in unchecked_numbers(text, [""]):
            assert "e" in number.lower() or unchecked_numbers(number, [number]) == []
