def test_headless_it_leaves_a_poster_and_mistakes_are_named(kernel, model):
    assert "no turns to play" in kernel.run("%kaji_replay").error
    model.answer("An <i>answer</i>.")
    kernel.run("%kaji hello\n%kaji_save played.jsonl\n%kaji_reset")
    cell = kernel.run("%kaji_replay played.jsonl 1", allow_stdin=False)
    assert "[1] hello → An &lt;i&gt;answer" in cell.html
    assert "from 1 to 1" in kernel.run("%kaji_replay played.jsonl 2").error
