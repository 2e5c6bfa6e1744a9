"""Every Python block in the manual runs, every link leads somewhere, and every example runs."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import typer
from PIL import Image
from skimage.data import astronaut

import pyg_merge
from docs import build_api
from pyg_merge.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = [
    *([script.name, "--quick"] for script in sorted(ROOT.glob("examples/*.py"))),
    ["image_segmentation.py", "--image", "photo.jpg"],
]


@pytest.fixture(autouse=True)
def folder_with_a_photograph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(astronaut()[::2, ::3]).save("photo.jpg")


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if python_blocks(page)])
def test_code_blocks_run(name, request):
    if name == "torch-geometric-pool.md":
        request.getfixturevalue("tgp")
    if name == "blocks.md":
        pytest.importorskip("zarr", minversion="3")
    Path("page.py").write_text("\n".join(python_blocks(PAGES[name])), "utf-8")
    runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text("utf-8")
    ):
        target = PAGES[name].parent / file if file else PAGES[name]
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in map(build_api.anchor, titles)


def test_the_api_reference_is_current_and_whole():
    reference = PAGES["api.md"].read_text("utf-8")
    assert reference == build_api.render(), "run `make docs`"
    for name in set(pyg_merge.__all__) - {"blockwise", "datasets", "mesh", "metrics", "points"}:
        assert f"### {name}\n" in reference


def test_the_readme_lists_every_page_and_extra():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [name for name in PAGES if f"(docs/{name})" not in readme] == ["README.md"]
    project = (ROOT / "pyproject.toml").read_text("utf-8")
    table = project.split("[project.optional-dependencies]")[1].split("\n[")[0]
    extras = re.findall(r"^(\w+) = ", table, re.MULTILINE)
    assert extras and not [extra for extra in extras if f"`{extra}`" not in readme]


def test_the_manual_has_exactly_the_commands_options():
    options = {
        option
        for command in typer.main.get_command(app).commands.values()
        for parameter in command.params
        for option in parameter.opts
        if option.startswith("--")
    }
    tasks = "commands", "images", "image-files", "volumes", "blocks", "points", "meshes"
    pages = (PAGES[f"{task}.md"].read_text("utf-8") for task in tasks)
    instructions = "".join(re.split(r"^## Results(?! for)", x, flags=re.M)[0] for x in pages)
    assert set(re.findall(r"--(?:no-)?([a-z][\w-]*)", instructions)) == {x[2:] for x in options}


@pytest.mark.parametrize("command", EXAMPLES, ids=" ".join)
def test_examples(command, device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [*command, "--device", str(device)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "examples" / command[0]), run_name="__main__")
    assert stop.value.code == 0
    assert re.search(r"\d", capsys.readouterr().out)
    assert "segmentation" not in command[0] or any(Path("results").rglob("*.png"))
