import json

from tests.support.bundle import LAB, STAMP, stamp


def test_the_extension_was_built_from_its_present_sources():
    assert STAMP.read_text() == stamp(), "Run `make extension`, and commit widgets/lab/."


def test_the_lock_file_works_with_any_registry():
    packages = json.loads((LAB / "package-lock.json").read_text())["packages"]
    assert len(packages) > 100
    assert not [name for name, package in packages.items() if "resolved" in package]
