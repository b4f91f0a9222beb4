"""Notebooks on disk, and the command as a user calls it."""

import sys

import nbformat

from kaji_nb.cli import main

COMMAND = [sys.executable, "-c", "import sys; from kaji_nb.cli import main; sys.exit(main())"]


def write(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), path)
    return path


def read(path):
    nbformat.validate(notebook := nbformat.read(path, nbformat.NO_CONVERT))
    return notebook


def code_of(path):
    return [cell.source for cell in read(path).cells if cell.cell_type == "code"]


def kaji(capsys, *arguments):
    """The exit code, and what went to stderr."""
    return main(list(map(str, arguments))), capsys.readouterr().err
