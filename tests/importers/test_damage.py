import json

import pytest

from kaji_nb import KajiError
from kaji_nb.formats import limits
from kaji_nb.importers.load import LogWarning, load
from tests.importers.kit import child, loaded, sample, zipped, zstd

LINES = sample().lines


def statuses(session):
    return [turn.status for turn in session.turns]


def test_a_torn_last_line_costs_only_itself(tmp_path):
    with pytest.warns(LogWarning, match=f"line {len(LINES)} is torn"):
        session = loaded(tmp_path, sample().data[:-9])

    assert statuses(session) == ["completed", "interrupted"] and session.turns[1].text == "You are welcome."


def test_a_line_torn_inside_a_character(tmp_path):
    data = sample().data
    with pytest.warns(LogWarning, match="line 4 is torn") as warnings:
        loaded(tmp_path, data[: data.index("é".encode()) + 1])

    assert [warning.category for warning in warnings].count(LogWarning) == 1


@pytest.mark.parametrize("damage", ['{"type":"step/st\n', "\0\0\0\n", "[1]\n", '{"seq":4}\n'])
def test_damage_in_the_middle_names_its_line(tmp_path, damage):
    with pytest.raises(KajiError, match="log: The log is damaged at line 7: "):
        loaded(tmp_path, "".join(["\n", *LINES[:5], damage, *LINES[6:]]).encode())


def test_damage_after_the_last_finished_turn_is_a_crash_tail(tmp_path):
    with pytest.warns(LogWarning, match=f"line {len(LINES) - 2} is damaged"):
        session = loaded(tmp_path, "".join([*LINES[:-3], "???\n", LINES[-2]]).encode())

    assert statuses(session) == ["completed", "interrupted"]


def test_a_missing_line_is_noticed(tmp_path):
    with pytest.warns(LogWarning, match="missing or repeated at line 5"):
        loaded(tmp_path, "".join(LINES[:4] + LINES[5:]).encode())


@pytest.mark.parametrize("header", [LINES[0][:12] + "\n", LINES[0][5:]])
def test_a_damaged_header_is_reported(tmp_path, header):
    with pytest.raises(KajiError, match="damaged at line 1"):
        loaded(tmp_path, "".join([header, *LINES[1:]]).encode())


def test_two_logs_in_one_file(tmp_path):
    with pytest.raises(KajiError, match=f"Another session begins at line {len(LINES) + 1}"):
        loaded(tmp_path, sample().data * 2)


def test_a_trace_that_is_torn_or_damaged(tmp_path):
    lines = json.dumps(sample().rows[1:], indent=1).splitlines(keepends=True)
    with pytest.warns(LogWarning, match="torn"):
        assert statuses(loaded(tmp_path, "".join(lines[:-4]).encode())) == ["completed", "interrupted"]
    with pytest.raises(KajiError, match="damaged at line 21"):
        loaded(tmp_path, "".join([*lines[:20], "???\n", *lines[20:]]).encode())


@pytest.mark.parametrize("tail", [sample().frames[-1][:-5], b"\0" * 100])
def test_a_torn_frame(tmp_path, tail):
    with pytest.warns(LogWarning) as warnings:
        session = loaded(tmp_path, b"".join(sample().frames[:-1]) + tail)

    assert statuses(session) == ["completed", "interrupted"] and "frame is torn" in str(warnings[0].message)


def test_whole_lines_of_a_torn_frame_are_salvaged(tmp_path):
    frame = zstd.ZstdCompressor()
    whole = frame.compress("".join(LINES[1:-2]).encode(), frame.FLUSH_BLOCK)
    with pytest.warns(LogWarning, match=f"frame is torn at line {len(LINES) - 1}"):
        assert loaded(tmp_path, sample().frames[0] + whole).turns[1].text == "You are welcome."


def test_a_damaged_frame_in_the_middle_is_not_taken_for_the_end(tmp_path):
    frames = sample().frames
    frames[5] = b"????" + frames[5][4:]
    with pytest.raises(KajiError, match="compressed data is damaged at line 6"):
        loaded(tmp_path, b"".join(frames))


def test_damage_in_a_zip_names_the_member(tmp_path):
    broken = child("?", "!").data.replace(b'"step/start"', b"step", 1)
    archive = zipped(tmp_path / "a.zip", {"session.jsonl": sample().data, "subagents/kid/s.jsonl": broken})
    with pytest.raises(KajiError, match=r"a\.zip: subagents/kid/s\.jsonl: The log is damaged at line 4"):
        load(archive)
    with pytest.raises(KajiError, match="The ZIP cannot be read"):
        loaded(tmp_path, archive.read_bytes()[:-30])


def test_a_decompression_bomb_is_refused_before_it_is_parsed(tmp_path):
    with pytest.raises(KajiError, match="over the limit of 512 MB"):
        loaded(tmp_path, b"".join(sample().frames) + zstd.compress(b"?" * 2**24) * 10_000)
    with pytest.raises(KajiError, match="over the limit of 10,000,000 lines"):
        loaded(tmp_path, b"".join(sample().frames) + zstd.compress(b"\n" * 2**24))


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("MAX_BYTES", len(sample().data) + 10, "MB of text"),
        ("MAX_EVENTS", 10, "10 events"),
        ("MAX_FILES", 1, "1 files"),
        ("MAX_DELEGATION", 1, "1 levels of subagents"),
    ],
)
def test_limits_hold_for_a_zip_as_a_whole(tmp_path, monkeypatch, limit, value, words):
    archive = zipped(tmp_path / "a.zip", {"session.jsonl": sample().data, "kid": child("?", "!").data})
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(KajiError, match=f"over the limit of .*{words}"):
        load(archive)


@pytest.mark.parametrize("wrap", ["{}", "[{}]"])
@pytest.mark.parametrize("depth", [250, 100_000])
def test_deep_nesting_is_refused(tmp_path, wrap, depth):
    rows = LINES[1] + "," * (wrap != "{}") + '{"type":"a/b","data":' + "[" * depth + "]" * depth + "}"
    with pytest.raises(KajiError, match="200 levels of nesting"):
        loaded(tmp_path, wrap.format(rows).encode())


HEAVY = "[" + "{}," * 200_000 + "{}]"


@pytest.mark.parametrize(
    "text",
    [
        LINES[0] + f'{{"type":"a/b","data":{HEAVY}}}',
        LINES[0] + json.dumps({"type": "tool/call", "data": {"arguments": HEAVY}}),
        f'[\n{LINES[1]},{{"type":"a/b","data":{HEAVY}}}]',
        f'{{"cells":[],"nbformat":4,"metadata":{HEAVY}}}',
        f'{{"format":"kaji-nb/session","version":1,"more":{HEAVY}}}',
        f'{{"artifactUpdate":{{"more":{HEAVY}}}}}',
        f'data: {{"artifactUpdate":{{"more":{HEAVY}}}}}',
    ],
    ids=["row", "arguments", "trace", "notebook", "session", "capture", "stream"],
)
def test_a_value_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch, text):
    monkeypatch.setattr(limits, "MAX_MEMORY", 100 * 2**20)
    with pytest.raises(KajiError, match="over the limit of 100 MB of memory"):
        loaded(tmp_path, text.encode())


def test_commas_in_a_text_take_no_room(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMORY", 100 * 2**20)
    row = json.dumps({"type": "user/message", "data": {"content": HEAVY}})
    assert loaded(tmp_path, (LINES[0] + row).encode()).turns[0].prompt == HEAVY


def test_loading_ends_once_it_has_taken_too_much_memory(tmp_path, monkeypatch):
    growth = iter([1, 2 * limits.MAX_MEMORY])
    monkeypatch.setattr(limits, "_resident", growth.__next__)
    with pytest.raises(KajiError, match="over the limit of 800 MB of memory"):
        loaded(tmp_path, sample().data)


def test_a_line_over_the_limit_is_refused(tmp_path):
    with pytest.raises(KajiError, match="48 MB in a line, at line 2"):
        loaded(tmp_path, zstd.compress(LINES[0].encode()) + zstd.compress(b"{}," * 2**20) * 50)
