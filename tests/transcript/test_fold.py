import sys

import pytest

from kaji_nb.core.text import cut_middle
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.transcript.blocks import Call, Prose, Retry, Stream, Thinking
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html
from kaji_nb.transcript.text import card_text, footer
from tests.transcript.kit import call, named, session_of, turn

USAGE = ext.Usage(input=1200, output=30, cache_read=1000)


def folded(*events, **about):
    return Transcript(session_of(turn("Go", *events, **about)).events)


def step(id="c1"):
    shown = ext.OutputDisplayed(**named(id), data={"text/plain": "a plot"})
    return [
        models.ReasoningStarted(),
        ext.ThinkingDelta(delta="Hm"),
        models.MessageDelta(delta="Let me "),
        models.MessageDelta(delta="look."),
        ext.ArgumentsDelta(index=0, name="run_python", delta='{"code": "1 +'),
        models.MessageCompleted(content="Let me look."),
        ext.ResponseEnded(stop_reason="tool_calls", thinking="Hm", usage=USAGE, cost_usd=0.0123),
        *call({"code": "1 + 1"}, "2", ext.OutputDelta(**named(id), delta="2"), shown, id=id, verbatim=True),
    ]


def test_a_turn_as_text():
    assert card_text(folded(*step()), prompt=True) == (
        "> Go\n\n(thought)\n\nLet me look.\n\n▸ run_python\n│ 1 + 1\n2\na plot\n✓ 3.0 s\n\n"
        "m · 1,200 in (1,000 cached), 30 out · $0.0123 · 14 s"
    )


def result_beside(display, result):
    shown = ext.OutputDisplayed(**named(), data={"text/plain": display})
    [block] = folded(*call({}, result, shown, verbatim=True)).blocks
    return "".join([*(output.text for output in block.outputs if isinstance(output, Stream)), block.result])


def test_a_result_loses_only_the_whole_lines_that_a_display_shows():
    assert result_beside("b", "object\nb") == result_beside("b", "object") == "object"


@pytest.mark.parametrize("limit", range(200, 226, 2))
def test_a_result_that_was_cut_does_not_repeat_its_display(limit):
    table = "\n".join(f"{row:>3} Adelie" for row in range(50))
    assert result_beside(table, cut_middle(table, limit)) == ""
    first, marker, last = result_beside(table, cut_middle(f"Before\n{table}\nAfter", limit)).split("\n")
    assert (first, last) == ("Before", "After") and "left out" in marker


def test_a_loaded_remote_turn_says_what_answered():
    assert card_text(Transcript([models.UserMessage(content="Go", metadata={"model": "a2a"})])).endswith(
        "A2A agent"
    )


def test_a_log_without_deltas_has_the_same_blocks():
    for events in (step(), [event for event in step() if not event.fragment]):
        assert [type(block) for block in folded(*events).blocks] == [Thinking, Prose, Call]


def test_arguments_show_while_they_stream():
    [block] = Transcript([ext.ArgumentsDelta(index=0, name="run_python", delta='{"code": "x = ')]).blocks

    assert (block.state, block.arguments) == ("writing", {"code": "x = "})


@pytest.mark.parametrize("then", [models.ReasoningStarted(), ext.TurnEnded(status="cancelled")])
def test_a_call_that_was_never_finished_says_so(then):
    [block] = Transcript([ext.ArgumentsDelta(index=0, name="shell", delta="{"), then]).blocks

    assert (block.state, block.problem) == ("stopped", "It did not run.")


def test_a_retry_voids_what_had_streamed_and_then_goes_away():
    transcript = Transcript(
        [models.MessageDelta(delta="Ha"), ext.RequestRetrying(attempt=1, delay=2, reason="Busy")]
    )
    assert [type(block) for block in transcript.blocks] == [Retry]

    transcript.apply(models.MessageDelta(delta="Whole"))
    assert [block.text for block in transcript.blocks] == ["Whole"]


def test_an_edited_call_shows_what_ran_and_what_was_proposed():
    edit = models.ApprovalApproved(**named(), metadata={"arguments": {"code": "safe"}})
    html = card_html(folded(*call({"code": "risky"}, "ok", edit)))

    assert html.index("safe") < html.index("As the model proposed it") < html.index("risky")


def test_a_diff_takes_the_place_of_the_arguments():
    diff = ext.OutputDisplayed(**named(), data={"text/x-diff": "+new"})
    html = card_html(folded(*call({"path": "a.py", "content": "new"}, "ok", diff, name="write_file")))

    assert '<span class="k-title">a.py</span>' in html and '"k-aside"><summary>Arguments' in html


def test_a_rejection_shows_its_reason_at_once():
    rejected = models.ApprovalRejected(**named(), error_code="APPROVAL_REJECTED", reason="Too risky")

    assert Transcript([rejected]).blocks[0].problem == "Rejected: Too risky"


def test_an_updated_display_keeps_its_place():
    shown = [
        ext.OutputDisplayed(**named(), data={"n": n}, display_id=id) for n, id in enumerate(["a", None, "a"])
    ]
    [block] = folded(*call({}, "ok", *shown)).blocks

    assert [(output.picture, output.bundle) for output in block.outputs] == [
        ("0.0", {"n": 2}),
        ("0.1", {"n": 1}),
    ]


def test_nested_work_stays_inside_its_call_but_counts_in_the_footer():
    within = {"metadata": {"parent": "c1"}}
    transcript = folded(
        *call(
            {},
            "ok",
            models.UserMessage(content="Inner", **within),
            *call({}, "ok", *call({}, id="c3", parent="c2"), id="c2", parent="c1"),
            ext.ResponseEnded(stop_reason="stop", usage=USAGE, **within),
        )
    )

    [outer] = transcript.blocks
    prompt, middle = outer.nest.inner.blocks
    assert (transcript.prompt, prompt.text) == ("Go", "Inner")
    assert [block.number for block in (outer, middle, *middle.nest.inner.blocks)] == [0, 1, 2]
    assert "1,200 in" in footer(transcript)


def test_a_change_deep_inside_redraws_the_outer_call():
    transcript = Transcript([*call({})[:2], *call({}, id="c2", parent="c1")[:2]])
    transcript.changed.clear()
    transcript.apply(call({}, id="c3", parent="c2")[0])

    assert transcript.changed == set(transcript.blocks) and len(transcript.blocks) == 1


def test_absurd_depths_and_indexes_are_bounded():
    chain = [call({}, id=f"c{n + 1}", parent=f"c{n}")[0] for n in range(1500)]

    assert card_html(Transcript(chain)).count('class="k-nest"') == 16
    assert len(Transcript([ext.ArgumentsDelta(index=10**12, name="a", delta="")]).blocks) < 20


def test_a_replayed_card_is_the_same_at_any_speed():
    events = session_of(turn("Go", *step(), replayed="recorded")).events
    slower = [event.model_copy(update={"timestamp": event.timestamp * 7}) for event in events]

    assert card_html(Transcript(events)) == card_html(Transcript(slower))


def test_a_card_of_prose_carries_few_styles():
    assert len(card_html(folded(models.MessageCompleted(content="Hello")))) < 600


def test_the_work_of_folding_and_drawing_is_linear():
    def lines_run(steps):
        events = session_of(turn("Go", *(event for n in range(steps) for event in step(f"c{n}")))).events
        count = 0

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            card_html(Transcript(event for event in events if not event.fragment))
        finally:
            sys.settrace(before)
        return count

    lines_run(1)
    assert lines_run(200) < 10.2 * lines_run(20)


def test_an_execution_shows_no_times_and_no_footer():
    requested, *rest = call({"code": "1"})
    keyed = requested.model_copy(update={"metadata": {"idempotency_key": "k"}})
    transcript = Transcript(session_of([keyed, *rest, ext.TurnEnded(status="completed")]).events)
    assert card_text(transcript).endswith("✓")
    assert "k-foot" not in card_html(transcript)


def test_a_replayed_card_does_not_say_that_context_was_sent():
    context = ext.ContextAttached(text="x = 1", summary="1 variable")
    assert "Context sent" in card_html(folded(context))
    assert "Context, when recorded" in card_html(folded(context, replayed="t0"))


def test_an_answer_that_is_json_is_shown_as_code():
    def card(text):
        return card_html(Transcript([models.MessageCompleted(content=text)]))

    assert '<pre class="k-code">' in card('{"a": "<b>*x*</b>"}') and "<b>" not in card('{"a": "<b>*x*</b>"}')
    assert "<pre" not in card("{a} is a set")


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        ('{"value": ["a_b_", "*c*"]}', '["a_b_", "*c*"]'),
        ('{"value": "Two\\nlines"}', "Two\nlines"),
        ('{"value": 3, "unit": "kg"}', '{"value": 3, "unit": "kg"}'),
    ],
)
def test_a_typed_answer_is_shown_without_the_object_that_carried_it(answer, shown):
    said = models.MessageCompleted(content=answer)
    assert card_text(typed := folded(said, type="T")).startswith(f"{shown}\n\n")
    assert ('"value"' in card_html(typed)) == ('"value"' in shown) and '"value"' in card_text(folded(said))


def test_a_typed_answer_streams_as_code():
    html = card_html(folded(models.MessageDelta(delta='{"value": ["a", '), type="T"))
    assert '"value"' not in html and '<pre class="k-code"><code>[' in html


def test_text_that_turns_out_to_be_thinking_is_shown_once():
    ended = ext.ResponseEnded(stop_reason="tool_calls", thinking="Hm")
    transcript = folded(models.MessageDelta(delta="Hm</think>"), ended, *call({}))
    assert [type(block) for block in transcript.blocks] == [Thinking, Call]


def test_an_empty_answer_says_so():
    assert "answer was empty" in card_text(folded(ext.ResponseEnded(stop_reason="end")))
    assert "answer was empty" not in card_text(folded(*step()))


def test_a_call_names_its_file_in_its_heading_and_its_result_stands_apart():
    html = card_html(folded(*call({"path": "a.csv"}, "1,2", name="read_file")))
    assert '"path"' not in html and "a.csv" in html.partition("</summary>")[0]
    assert "1,2</pre></blockquote>" in html


def test_an_event_with_no_look_of_its_own_shows_only_what_it_says():
    event = models.Event(type="weather.changed", metadata={"sky": "blue"})
    assert '[weather.changed] {"metadata": {"sky": "blue"}}' in card_text(folded(event))
