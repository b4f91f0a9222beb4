"""Results that the user has not released never reach a model."""

import base64
from contextlib import nullcontext
from dataclasses import replace

import pytest

from kaji_nb import Cancellation, Decision, KajiError, Limits, ToolContext, ToolError, tool
from kaji_nb.runtime.history import WITHHELD, History
from kaji_nb.runtime.loop import Runtime
from kaji_nb.testing import ScriptedProvider, call
from tests.runtime.kit import ask, forever, of_type, told

PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\nprivate").decode()


@tool(risk="write")
def look(context: ToolContext, n: int = 0, fails: bool = False) -> str:
    """Read private data."""
    context.display({"image/png": PICTURE})
    if fails:
        raise ToolError(f"private {n}")
    return f"private {n}"


def holding(release, *answers, **options):
    provider = ScriptedProvider(*answers)
    options = {"approver": lambda call: True, **options}
    return Runtime(provider=provider, tools={"look": look}, release=release, **options), provider


async def never(result):
    return False


def results(request):
    return [(m.content, len(m.images), m.is_error) for m in request.messages if m.role == "tool"]


def test_each_result_is_released_alone_with_its_images_and_its_failure():
    async def odd(result):
        return result.content.endswith("1")

    calls = [call("look", n=n, fails=True) for n in (1, 2)]
    runtime, provider = holding(odd, calls, "done")
    turn = ask(runtime)
    assert results(provider.requests[-1]) == [("Error: private 1", 1, True), (WITHHELD, 0, False)]
    assert [event.released for event in of_type(turn, "tool.result.released")] == [True, False]
    assert History(next(iter(runtime.sessions)).events).messages[:-1] == provider.requests[-1].messages


@pytest.mark.parametrize("how", ["refused", "unclear", "crashed", "stopped", "stopped in the batch"])
def test_whatever_happens_a_held_result_stays_out_of_later_requests_and_summaries(how):
    stop = Cancellation()

    async def release(result):
        if how == "crashed":
            raise OSError
        if how == "stopped":
            stop.cancel()
            await forever()
        return False if how == "refused" else "yes"

    @tool(risk="read")
    async def halt() -> None:
        """Stop the turn, in one of the cases."""
        if how == "stopped in the batch":
            stop.cancel()
            await forever()

    runtime, provider = holding(release, [call("look"), call("halt")], *["ok"] * 9)
    runtime.tools["halt"] = halt
    with pytest.raises(KajiError) if how == "crashed" else nullcontext():
        ask(runtime, cancellation=stop)
    later = replace(runtime, release=None)
    ask(later)
    assert of_type(
        ask(replace(later, summarises=True, limits=Limits(history_turns=1))), "agent.history.compacted"
    )
    assert WITHHELD in provider.requests[-2].messages[0].content
    assert "private" not in repr([request.messages for request in provider.requests])
    assert PICTURE not in repr(provider.requests)
    assert "private 0" in repr(next(iter(runtime.sessions)).events)


def test_the_model_still_learns_of_rejections_and_edits():
    runtime, provider = holding(
        pytest.fail, call("look"), "ok", approver=lambda call: Decision.reject("Not now")
    )
    ask(runtime)
    assert "Not now" in told(provider)
    runtime, provider = holding(never, call("look"), "ok", approver=lambda call: Decision.approve({"n": 7}))
    ask(runtime)
    assert told(provider).endswith(f'{{"n":7}}\n\n{WITHHELD}')
