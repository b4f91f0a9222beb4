"""What the user clicks while each tutorial is recorded, by the id of the cell."""

from dataclasses import dataclass

from kaji_nb.testing import call


@dataclass
class Take:
    clicks: tuple = ()
    script: tuple = ()
    """Answers that stand in for the model's. The notebook must say so."""


APPROVE = Take(("approve",))

TAKES = {
    "quickstart": {"ask": APPROVE, "plot": APPROVE, "change": APPROVE},
    "approvals": {
        "edit": Take(("edit round(penguins['body_mass_g'].mean())",)),
        "reject": Take(
            ("reject On second thought, I still need it.",),
            (call("run_python", code="penguins = penguins.drop(columns='year')"), "I left `year` as it is."),
        ),
    },
    "database": {
        "join": Take(
            ("approve",),
            (
                call(
                    "run_sql",
                    connection="survey",
                    query="SELECT s.name AS species, i.name AS island, count(*) AS birds\n"
                    "FROM birds\nJOIN species s ON s.id = species_id\nJOIN islands i ON i.id = island_id\n"
                    "GROUP BY ALL\nORDER BY species, island",
                ),
                "Only the Adelie, which lives on Biscoe, Dream and Torgersen.",
            ),
        ),
        "frame": Take(
            ("approve",),
            (
                call(
                    "run_sql",
                    connection="survey",
                    query="SELECT name AS species, year, round(avg(grams)) AS grams\n"
                    "FROM birds JOIN species ON id = species_id\nGROUP BY ALL\nORDER BY species, year",
                    into="masses",
                ),
                "`masses` has a row for each species and year.",
            ),
        ),
    },
    "undo": {
        "mistake": Take(
            ("approve",),
            (call("run_python", code="birds = birds.dropna()"), "I dropped every row with a missing value."),
        ),
        "retry": APPROVE,
    },
    "agent": {"step": APPROVE},
    "cells": {
        "read": Take(
            script=(
                call("read_cells", cells=["data"]),
                "It loads the Palmer penguins into `penguins`, and leaves out those that were not weighed.",
            )
        ),
        "write": Take(
            ("approve",) * 3,
            (
                call("insert_cell", kind="markdown", source="### Body mass by species"),
                call(
                    "insert_cell",
                    source='mass = penguins.groupby("species")["body_mass_g"].mean().round()\nmass',
                ),
                call("insert_cell", source='axes = mass.plot.barh(xlabel="Body mass (g)", figsize=(5, 1.8))'),
                "I added a heading, a table and a chart. **Gentoo** penguins are the heaviest.",
            ),
        ),
        "ask": Take(
            ("approve",),
            (
                call("run_python", code='penguins["island"].value_counts()'),
                "Most of them live on **Biscoe**.",
            ),
        ),
    },
    "replay": {"first": APPROVE, "second": APPROVE, "follow-up": APPROVE},
}

SERVERS = {"remote": "servers/census_agent.py"}
"""What must be running while a tutorial is recorded."""
