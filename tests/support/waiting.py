import time


def until(condition, seconds=90):
    """Poll `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true"
        time.sleep(0.02)
    return value
