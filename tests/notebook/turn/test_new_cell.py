import pytest

from kaji_nb import KajiError
from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.turn.new_cell import new_cell


def cell(*blocks, old=""):
    return new_cell("".join(f"Next:\n```python\n{block}\n```\n" for block in blocks), [old], Secrets())


def test_every_step_is_kept_and_a_quotation_is_not():
    old, new = "import math\nprint(math.pie)", "import math\n\nprint(math.pi)"
    assert cell("import math", "print(math.pi)") == cell("import math", "print(math.pi)", old=old) == new
    assert cell(old, new, old=old) == cell("print(math.pie)", "import math", "print(math.pi)", old=old) == new
    assert cell("import math", "print(math.pi)", new) == new


def test_a_mask_that_could_be_either_secret_is_not_guessed():
    old = "a_password = 'plum-1'\nb_password = 'plum-2'"
    assert cell("b_password = '[redacted]'", old=old) == "b_password = 'plum-2'"
    assert cell("x = '[redacted]'", old="x = 1") == "x = '[redacted]'"
    with pytest.raises(KajiError, match="unclear which secret"):
        cell("f('[redacted]')", old=old)
