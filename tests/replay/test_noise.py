import pytest

from kaji_nb.replay.noise import same_result


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        ("[<Line2D at 0x7f3a2c1b9d50>]", "[<Line2D at 0x000001F2A9C81E40>]"),
        ("CPU times: user 3 μs\nWall time: 5 μs\n7", "CPU times: total: 0 ns\nWall time: 1.2 s\n7"),
        ("Execution time: 0.02 seconds\nTime taken: 3 ms", "Execution time: 1.4 seconds\nTime taken: 9 ms"),
        ("elapsed 0.30012\n0x7f48289ae1b0", "elapsed 7.1525e-05\n0x7f75e6e38210"),
        ("Fit took 0.31 s", "Fit took 12 ms"),
        ("100%|██| 5/5 [00:01<00:00, 4.21it/s]", "100%|██| 5/5 [00:07<00:00,  1.50s/it]"),
        (
            "Date:    Fri, 25 Dec 2026   AIC: 3\nTime:   10:00:01   BIC: 4",
            "Date:    Sat, 26 Dec 2026   AIC: 3\nTime:   11:20:31   BIC: 4",
        ),
        ("/lib/a.py:3: FutureWarning: soon\n  call()\n42", "42"),
        ("<run_python 1>:2: UserWarning: careful", "(no output)"),
        (
            '  File "<run_python 1>", line 1\n  File "a.py", line 9\n    x\nKeyError',
            '  File "<run_python 8>", line 1\nKeyError',
        ),
    ],
)
def test_noise_is_no_difference(recorded, now):
    assert same_result(recorded, now)


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        ("mean lap 31.5 s", "mean lap 29.0 s"),
        ("mean run time: 31.5 s", "mean run time: 29.0 s"),
        ("elapsed    12.5", "elapsed    13.5"),
        ("checksum 0xdeadbeef01", "checksum 0xdeadbeef02"),
        ("a.py:3: UserWarning: hm\n  call()\n41", "a.py:3: UserWarning: hm\n  call()\n42"),
        ("<string>:1: UserWarning: hm\n41\n  total", "<string>:1: UserWarning: hm\n42\n  total"),
        ("2026-12-25", "2026-12-26"),
    ],
)
def test_findings_are(recorded, now):
    assert not same_result(recorded, now)
