import base64
import io
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import jupytext
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output, new_raw_cell
from PIL import Image
from playwright.sync_api import sync_playwright

from kernel_agent import Session
from kernel_agent.api.reproduce import export_notebook
from kernel_agent.errors import ConfigError
from kernel_agent.export.formats import convert, write
from kernel_agent.notebook.store import Notebook
from tests.scripted import run, say


def png():
    buffer = io.BytesIO()
    Image.new("RGB", (30, 20), "teal").save(buffer, "PNG")
    return buffer.getvalue()


PNG = base64.b64encode(png()).decode()


def ordinary(folder, *cells, **metadata):
    path = folder / "plain.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=list(cells), metadata=metadata), path)
    return Notebook(path)


def showing(*bundles, code="show()"):
    return new_code_cell(code, outputs=[new_output("display_data", data) for data in bundles])


def run_script(notebook, folder):
    write(notebook, "script", folder / "out" / "script.py")
    command = [sys.executable, "out/script.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def test_a_session_reads_well_in_each_format(session, model, work, browser):
    (work / "chart.png").write_bytes(png())
    model.script(
        run("total = 617.28 * 2\n1 / 0", "rt.write('note.txt', 'x')\ntotal"),
        run("open('never', 'a').write('x'); import time; time.sleep(60)", timeout_s=0.3),
        say("It is **$1,235**, or $40 more, in <module>.\n\n![chart](chart.png)"),
    )
    session.ask("What is the total?", images=[png()])
    notebook = Notebook(session.path)

    page = browser.new_page()
    page.set_content(convert(notebook, "html"))
    assert not page.locator(".highlight").first.is_visible()
    page.locator("summary").first.click()
    assert page.locator(".highlight").first.is_visible()
    link = page.get_by_role("link", name="$1,235").get_attribute("href")
    assert "1234.56" in page.locator(f'[id="{link[1:]}"] .output').inner_text()
    assert page.locator("mark").inner_text() == "$40"
    assert "in <module>." in page.inner_text("body")
    assert "Today is" not in page.content()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [30, 30]

    text = convert(notebook, "markdown")
    anchor = re.search(r"\[\$1,235\]\(#(.*?)\)", text)[1]
    assert f'<a id="{anchor}">' in text
    assert "This cell timed out." in text
    assert text.count("](data:image/png;base64,") == 2

    (work / "never").unlink(missing_ok=True)
    (work / "note.txt").unlink()
    assert run_script(notebook, work) == "ZeroDivisionError: division by zero\n1234.56\n"
    assert (work / "note.txt").exists()
    assert not (work / "never").exists()


def test_a_page_runs_no_script_and_fetches_nothing(work, browser, model):
    away = f"http://127.0.0.1:{model.port}/x"
    markup = (
        f"<script>window.ran = 1</script><img src='{away}' onerror='window.ran = 1'>"
        f"<link rel=stylesheet href='{away}'><style>body {{ display: none }}</style>"
        f"<iframe src='{away}'></iframe><p style='background: url({away})'>kept</p>"
        "<a href='javascript:window.ran = 1'>link</a></section></details>"
    )
    (work.parent / "private.png").write_bytes(png())
    svg = "<svg xmlns='http://www.w3.org/2000/svg' onload='top.ran = 1'/>"
    stream = new_code_cell(markup, outputs=[new_output("stream", text=markup)])
    notebook = ordinary(
        work,
        new_markdown_cell(f"{markup}\n\n![]({away}) ![](../private.png)"),
        new_raw_cell(markup),
        stream,
        showing({"text/html": markup}, {"text/markdown": markup}, {"text/plain": markup}),
        showing({"application/javascript": "window.ran = 1"}, {"image/svg+xml": svg}),
        kernel_agent={"title": f"</title>{markup}"},
    )
    text = convert(notebook, "html")
    # The page's own policy is switched off here, so that the markup has to be safe by itself.
    page = browser.new_context(bypass_csp=True).new_page()
    page.set_content(text)
    page.get_by_text("link", exact=True).first.click()
    assert page.evaluate("window.ran") is None
    assert model.connections == 0
    assert page.get_by_text("kept", exact=True).first.is_visible()
    assert page.locator("body > section").count() == 5
    assert PNG not in text
    assert "default-src 'none'" in text


def test_markdown_keeps_its_images_beside_it_and_its_fences_whole(work):
    attached = new_markdown_cell("![a](attachment:a.png)\n\n```python\ncut off")
    attached.attachments = {"a.png": {"image/png": PNG}}
    notebook = ordinary(work, attached, showing({"image/png": PNG}, code="s = '''\n```\n'''"))
    write(notebook, "markdown", work / "my report.md")
    text = (work / "my report.md").read_text()
    [image] = (work / "my report_files").iterdir()
    assert image.read_bytes() == png()
    assert text.count(f"](my%20report_files/{image.name})") == 2
    assert "cut off\n```\n" in text
    assert "````python\ns = '''\n```\n'''\n````" in text


def test_a_script_does_what_the_kernel_did(work):
    (work / "mine.py").write_text("VALUE = 7")
    error = new_output("error", ename="NameError", evalue="", traceback=[])
    notebook = ordinary(
        work,
        new_markdown_cell("Notes\rraise SystemExit(1)\n/// script\n///"),
        new_code_cell("%matplotlib inline\n%pip install absent\nimport asyncio, mine"),
        new_code_cell("from __future__ import annotations\nx: Missing = mine.VALUE"),
        new_code_cell("%%capture\ny = x + 1"),
        new_code_cell("said = !echo {y}\nsaid[0], 'é'  # Both."),
        new_code_cell("text = '''a\n b'''\nz = await asyncio.sleep(0, y + 1)\nz"),
        new_code_cell("from math import *\nw: int = await asyncio.sleep(0, floor(z + 1.5))"),
        new_code_cell("more = f'''{w}\n c'''\nmissing", outputs=[error]),
        new_code_cell("def broken(:"),
        new_code_cell("display(repr(text + more))\nw;"),
    )
    assert run_script(notebook, work).splitlines() == [
        "('8', 'é')",
        "9",
        "NameError: name 'missing' is not defined",
        r"'a\n b10\n c'",
    ]
    script = convert(notebook, "script")
    assert script.count("\n# /// script") == 0
    assert len([c for c in jupytext.reads(script, "py:percent").cells if "y = x" in c.source]) == 1


def test_a_script_names_its_dependencies_with_their_recorded_versions(work):
    (work / "mine.py").touch()
    error = new_output("error", ename="ModuleNotFoundError", evalue="", traceback=[])
    noted = {"python": "3.12.1", "packages": {"pandas": "2.2.0", "PIL": '10.3.0"\nx'}}
    notebook = ordinary(
        work,
        new_code_cell("import os, mine, pandas as pd\nfrom PIL import Image\npd.read_excel('a')"),
        new_code_cell("from sklearn.svm import SVC"),
        new_code_cell("import misspelt", outputs=[error]),
        new_code_cell("pass", metadata={"kernel_agent": {"provenance": noted}}),
    )
    block = re.match(r"# /// script\n(.*?)# ///\n", convert(notebook, "script"), re.DOTALL)[1]
    assert tomllib.loads(re.sub(r"(?m)^# ?", "", block)) == {
        "requires-python": ">=3.12",
        "dependencies": ["openpyxl", "pandas==2.2.0", "pillow==10.3.0.*", "scikit-learn"],
    }


def test_a_clean_export_converts_too(work, model):
    (work / "data.txt").write_text("3 4")
    code = "import yaml\nsum(map(yaml.safe_load, open('data.txt').read().split()))"
    model.script(run(code), say("7"))
    with Session("agent-sessions/sum.ipynb") as session:
        session.ask("Add them up.")
    notebook = Notebook(Path(export_notebook(session.path).output))
    assert run_script(notebook, work) == "7\n"
    assert f'"pyyaml=={version("pyyaml")}.*"' in convert(notebook, "script")
    assert convert(notebook, "html").count("<h1>") == 1


def test_bad_requests_name_the_fix(work):
    notebook = ordinary(work, new_code_cell("x <- 1"), language_info={"name": "R"})
    with pytest.raises(ConfigError, match="Choose one of html, markdown, script"):
        convert(notebook, "pdf")
    with pytest.raises(ConfigError, match="Export html or markdown"):
        convert(notebook, "script")
    with pytest.raises(ConfigError, match="the notebook itself"):
        write(notebook, "html", notebook.path)
    assert "```r\nx <- 1" in convert(notebook, "markdown")
