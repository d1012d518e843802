"""The manual's links resolve, and its commands and references agree with the code."""

import argparse
import inspect
import pkgutil
import re
import shlex
from pathlib import Path

import pytest

import uav_detr
from uav_detr.cli import build_parser

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = [*sorted(DOCS.glob("*.md")), ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("projects/**/README.md")]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def find_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_relative_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page)) if "://" not in link]


def is_valid_link(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in find_anchors(target))


def read_sections(page):
    """Return the text under each second-level heading, up to the next heading of any level."""
    return dict(re.findall(r"^## `?(.+?)`?\n(.*?)(?=^#|\Z)", read_prose(page), re.DOTALL | re.MULTILINE))


def parse_first_column(section):
    """Return the code spans in the first column of the tables in `section`."""
    return re.findall(r"`(.+?)`", " ".join(re.findall(r"^\| (.+?) \|", section, re.MULTILINE)))


def find_option_description(command, option):
    """Return the reference's row for `option`, with the row of any command that it refers to by "As for"."""
    rows = read_sections(DOCS / "commands.md")[command].splitlines()
    row = next(row for row in rows if option in [entry.split()[0] for entry in parse_first_column(row)])
    if reference := re.search(r"\| As for \[`(.+?)`\]", row):
        return row + find_option_description(reference[1], option)
    return row


def collect_parsers(parser, words=()):
    """Return the parser of each command by its full name, such as "data check"."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            parsers = {}
            for word, child in action.choices.items():
                parsers |= collect_parsers(child, (*words, word))
            return parsers
    return {" ".join(words): parser}


COMMAND_PARSERS = collect_parsers(build_parser())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve(page):
    assert [link for link in find_relative_links(page) if not is_valid_link(link, page)] == []


def test_index_lists_every_page():
    listed_pages = {link.partition("#")[0] for link in find_relative_links(DOCS / "index.md")}
    assert {page.name for page in DOCS.glob("*.md")} - listed_pages == {"index.md"}


def test_links_in_code_and_configs_resolve():
    paths = [path for directory in ("projects", "configs", "tools", "tests") for path in (ROOT / directory).rglob("*")]
    texts = [path.read_text(encoding="utf-8") for path in paths if path.suffix in (".py", ".yml", ".yaml", ".html")]
    links = set(re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", "\n".join(texts)))
    assert links
    assert [link for link in links if not is_valid_link(link, ROOT / "README.md")] == []


def test_documented_commands_parse():
    blocks = [block for page in PAGES for block in CODE_BLOCK.findall(page.read_text(encoding="utf-8"))]
    script = "\n".join(code for language, code in blocks if language in ("bash", "sh")).replace("\\\n", "")
    command_lines = re.findall(r"^(?:\S*/)?uav-detr (.+)", script, re.MULTILINE)
    parser = build_parser()
    assert command_lines
    for arguments in command_lines:
        try:
            parser.parse_args(shlex.split(arguments, comments=True))
        except SystemExit:
            pytest.fail(f"uav-detr {arguments}")


@pytest.mark.parametrize("command", COMMAND_PARSERS)
def test_reference_matches_command_options(command):
    section = read_sections(DOCS / "commands.md")[command]
    actions = [action for action in COMMAND_PARSERS[command]._actions if action.help != argparse.SUPPRESS]
    options = {option for action in actions for option in action.option_strings} - {"-h", "--help", "--json"}
    assert {entry.split()[0] for entry in parse_first_column(section)} == options
    for action in actions:
        if action.choices:
            description = find_option_description(command, action.option_strings[0])
            assert [choice for choice in action.choices if f"`{choice}`" not in description] == []


def test_reference_has_every_public_name():
    assert {f"uav_detr.{name}" for name in uav_detr.__all__} <= read_sections(DOCS / "python.md").keys()


@pytest.mark.parametrize("name", read_sections(DOCS / "python.md"))
def test_reference_matches_function_parameters(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    expected = {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD} - {"self"}
    assert set(parse_first_column(read_sections(DOCS / "python.md")[name])) == expected
