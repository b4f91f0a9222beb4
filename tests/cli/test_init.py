from pathlib import Path

from kaji_nb.cli import init, main

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def files_in(folder):
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {name.as_posix(): (folder / name).read_bytes() for name in names}


def test_it_writes_the_tutorials_and_says_where_to_start(tmp_path, capsys):
    folder = tmp_path / "new" / "folder"
    assert main(["init", str(folder)]) == 0
    written, said = files_in(folder), capsys.readouterr().out
    assert {"quickstart.ipynb", "README.md", "logs/harness.jsonl"} <= set(written)
    assert written.items() <= files_in(NOTEBOOKS).items()
    assert said.count("wrote ") == len(written)
    assert said.endswith(f"jupyter lab {folder / 'quickstart.ipynb'}\n")


def test_the_default_is_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    assert (tmp_path / "quickstart.ipynb").is_file()


def test_it_overwrites_nothing_and_fills_the_gaps(tmp_path, capsys):
    (tmp_path / "quickstart.ipynb").write_text("my work")
    (tmp_path / "README.md").symlink_to(tmp_path / "moved.md")
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "quickstart.ipynb").read_text() == "my work"
    assert not (tmp_path / "moved.md").exists()
    assert (tmp_path / "undo.ipynb").is_file()
    assert capsys.readouterr().out.count("kept ") == 2


def test_a_folder_that_cannot_be_made_gets_one_line(tmp_path, capsys):
    (tmp_path / "taken").write_text("a file")
    assert main(["init", str(tmp_path / "taken")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot be written" in line and "Name a folder" in line


def test_an_installed_package_gives_its_own_copy_without_litter(tmp_path, monkeypatch):
    package = tmp_path / ".venv" / "kaji_nb"
    for name in ("a.ipynb", "servers/b.py", "servers/__pycache__/b.pyc", ".ipynb_checkpoints/a.ipynb"):
        (package / "tutorials" / name).parent.mkdir(parents=True, exist_ok=True)
        (package / "tutorials" / name).touch()
    monkeypatch.setattr(init, "__file__", str(package / "cli" / "init.py"))
    assert main(["init", str(tmp_path / "out")]) == 0
    assert set(files_in(tmp_path / "out")) == {"a.ipynb", "servers/b.py"}
