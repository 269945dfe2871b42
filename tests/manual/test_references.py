"""The manual's files parse, and its reference pages leave nothing out."""

import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from typer.main import get_command

import feynkac as fk
from feynkac.cli.commands import app
from feynkac.files import control, deepbsde, market, pde, processes, structure
from feynkac.files.kinds import KINDS, template

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path.read_text("utf-8") for path in sorted((ROOT / "docs").glob("*.md"))}


def unmentioned(names, text):
    """The names that appear in none of the text's pieces of code."""
    pieces = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    return set(names) - set(re.findall(r"[\w-]+", " ".join(pieces)))


def read(folder, text, name="problem.toml"):
    (folder / name).write_text(text, "utf-8")
    return fk.read_problem(folder / name)


@pytest.mark.parametrize("kind", KINDS)
def test_every_template_is_a_problem_of_its_kind(kind, tmp_path):
    assert read(tmp_path, template(kind)).origin.document["kind"] == kind


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```toml" in text])
def test_every_toml_block_is_a_problem_or_a_part_of_one(page, page_blocks, tmp_path):
    for block in page_blocks(page, "toml"):
        stated = tomllib.loads(block)
        whole = block if "horizon" in stated else f"{template('pde')}\n{block}"
        assert read(tmp_path, whole).origin.document.items() >= stated.items()


def test_the_deepbsde_page_states_the_equations_that_it_names(page_blocks, tmp_path):
    assert read(tmp_path, page_blocks("deepbsde", "json")[0], "config.json").dimension == 100
    ours = read(tmp_path, page_blocks("deepbsde", "toml")[0])
    theirs, x = fk.catalogue.get("allen-cahn").problem, ours.process.x0 + 0.2
    for part in (
        lambda p: p.payoff(x),
        lambda p: p.source(0, x, 2.0, x),
        lambda p: p.loading(0, x),
    ):
        assert part(ours) == pytest.approx(part(theirs))
    for theirs, ours in deepbsde.EQUATIONS.items():
        assert f"| `{theirs}` | `{ours}` |" in PAGES["deepbsde"]


def test_every_key_of_a_problem_file_is_described():
    files = [getattr(import_module(f"feynkac.files.{k}"), f"{k.title()}File") for k in KINDS]
    tables = [
        control.ActionsSection,
        market.CostSection,
        market.DividendSection,
        pde.RegionSection,
        processes.DiffusionSection,
        processes.OrnsteinUhlenbeckSection,
        structure.StructureSection,
    ]
    keys = {key for section in files + tables for key in section.model_fields}
    assert not unmentioned(keys, PAGES["problem-files"])


def test_every_public_name_is_listed():
    assert not unmentioned(fk.__all__, PAGES["api"])


def test_every_problem_of_the_catalogue_is_listed():
    assert not unmentioned(fk.catalogue.names(), PAGES["catalogue"])


def test_every_command_is_listed_and_every_option_described():
    commands = get_command(app).commands
    assert not [name for name in commands if f"`feynkac {name}" not in PAGES["command-line"]]
    flags = {p.opts[0] for c in commands.values() for p in c.params if p.opts[0].startswith("--")}
    assert "--rtol" in flags
    assert not set.intersection(*(unmentioned(flags, text) for text in PAGES.values()))
