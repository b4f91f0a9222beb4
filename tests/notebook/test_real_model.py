"""One whole turn with the real 360M model."""

import pytest

from tests.support.kernel import start_kernel
from tests.support.llama import SMALL_MODEL

pytestmark = [pytest.mark.xdist_group("llama"), pytest.mark.timeout(900)]

SETUP = """
%load_ext kaji_nb
import kaji_nb, pandas as pd
orders = pd.DataFrame({"item": ["tea", "cake", "jam", "rye"], "price": [317, 425, 1200, 58]})
"""
RESULTS = "[e.result for e in kaji_nb.session().events if e.type == 'tool.call.completed']"


def test_it_asks_to_run_code_on_the_users_data(tmp_path):
    with start_kernel({}, tmp_path) as kernel:
        kernel.run(SETUP)
        turn = kernel.start(
            f"%%kaji -m {SMALL_MODEL} --max-steps 2\nWhat is the sum of the price column in orders?"
        )
        answered = None
        while kernel.wait(lambda: turn.reply or turn.question(answered), 800) is not turn.reply:  # noqa: B023
            answered = kernel.click(turn, "approve", after=answered)  # The first may be for the download.
        assert kernel.finish(turn).status == "ok", turn.error
        assert "2000" in kernel.value(RESULTS)[0]
        assert all(words in turn.text for words in ("approved", "can be wrong", "free"))
