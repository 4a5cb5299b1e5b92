"""The manual's links lead somewhere, its commands parse, and the quick ones run as typed."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT
from typer.main import get_command

from ad_ray.cli.app import app
from ad_ray.storage import write_bytes

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "cluster" / "README.md"]
QUICK = ("audit", "predict", "ensemble", "recipes")


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        if typed := re.match(r"(?:\./setup-and )?ad-ray (.*)", line):
            yield tuple(shlex.split(typed[1], comments=True))


COMMANDS = sorted({words for page in PAGES for words in commands_in(page)})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_headline_auc_is_the_measured_one_at_60_or_more():
    readme, results = (
        (ROOT / name).read_text("utf-8") for name in ("README.md", "docs/results.md")
    )
    (headline,) = re.findall(r"aged 60 or more,[^.]+ AUC of \*\*(0\.\d\d)\*\*", readme)
    (measured,) = re.findall(r"AUC at age 60 or more \|[^|]+\| \*\*(0\.\d+)", results)
    assert float(headline) == round(float(measured), 2)


def test_every_command_is_shown_and_parses():
    known = get_command(app).commands
    assert {name for name, *_ in COMMANDS} == set(known)
    for name, *arguments in COMMANDS:
        known[name].make_context(name, arguments)


@pytest.fixture
def as_in_the_docs(demo, subject, phantoms, tmp_path, monkeypatch):
    """A working directory that holds the names that the examples use."""
    (tmp_path / "runs").mkdir()
    for name in ("MODEL", "RUN", "OTHER_RUN", "runs/mine", "runs/adjusted"):
        (tmp_path / name).symlink_to(demo[0])
    for name in ("DATA", "scans"):
        (tmp_path / name).symlink_to(phantoms[0])
    shutil.copy(subject[0], tmp_path / "scan.jpg")
    for file in subject:
        for folder in ("folder", "slices"):
            write_bytes(tmp_path / folder / file.name, file.read_bytes())
    (tmp_path / "ages.csv").write_text("path,subject,age\nfolder,s1,72\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


# The demo's model knows only slices; test_api.py gives a model volumes.
@pytest.mark.parametrize(
    "words",
    [w for w in COMMANDS if w[0] in QUICK and not {"series/", "head.nii.gz"} & {*w}],
    ids=" ".join,
)
def test_the_quick_commands_run_as_typed(words, as_in_the_docs, capfd):
    assert not app(list(words), standalone_mode=False)
    assert any(capfd.readouterr())
