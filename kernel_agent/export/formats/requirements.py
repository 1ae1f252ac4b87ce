"""The distributions that a script needs, from its imports and the notebook's recorded versions."""

import ast
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from kernel_agent.export.record import provenance, table
from kernel_agent.notebook.setup import main_setup
from kernel_agent.notebook.store import Notebook

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_VERSION = re.compile(r"\d[\w.!]*", re.ASCII)
_INSTALL = re.compile(r"# [%!].*pip install (.*)|\brt\.install\((.*)\)")
# For when the package is not installed beside us, so that nothing can say what provides a module.
_KNOWN = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "mpl_toolkits": "matplotlib",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
# pandas imports these itself, so no cell names them.
_ENGINES = {
    r"\.(read|to)_excel\(": "openpyxl",
    r"\.(read|to)_(parquet|feather)\(": "pyarrow",
    r"\.(plot|hist|boxplot)[.(]": "matplotlib",
    r"\.to_markdown\(": "tabulate",
}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def imports(code: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def recorded(notebook: Notebook) -> dict[str, str]:
    """The version of `python`, and of each module, that the notebook ran with."""
    noted = table(notebook.document["metadata"], "language_info")
    found = {"python": noted.get("version")}
    for noted in map(provenance, notebook.cells):
        found |= table(noted, "packages") | {"python": noted.get("python", found["python"])}
    found |= table(notebook.meta.clean or {}, "packages")
    # Without a local part such as +cpu, which no index has.
    return {name: v[0] for name, text in found.items() if (v := _VERSION.match(str(text)))}


def is_local(notebook: Notebook, module: str) -> bool:
    holder = main_setup(notebook) or notebook
    folder = notebook.path.parent / Path(holder.meta.cwd or ".")
    places = (root / module for root in (folder, folder / "src"))
    return any(p.with_suffix(".py").is_file() or any(p.glob("*.py")) for p in places)


def requirements(notebook: Notebook, code: str, failed_code: str) -> list[str]:
    """The requirements of a script, pinned where a version was recorded.

    An import in `failed_code` counts only if the module is known, since a missing module may be why
    the cell failed.
    """
    versions, providers = recorded(notebook), metadata.packages_distributions()
    modules = {
        *imports(code),
        *(m for m in imports(failed_code) if m in versions or m in providers),
    }
    if "pandas" in modules:
        modules |= {name for use, name in _ENGINES.items() if re.search(use, code)}
    for line in _INSTALL.findall(code):
        modules |= set(re.findall(r"\w+", "".join(line))) & set(versions) - {"python"}
    pins: dict[str, str] = {}
    for module in sorted(modules - {*sys.stdlib_module_names, "kernel_agent", "rt"}):
        name = _normal(_KNOWN.get(module) or min(providers.get(module) or [module]))
        if _NAME.fullmatch(name) and not is_local(notebook, module):
            # A module's own version may lack a last part of its distribution's, as cv2's does.
            is_loose = name != _normal(module) and re.fullmatch(r"[\d.]+", versions.get(module, ""))
            pin = f"=={versions[module]}{'.*' if is_loose else ''}" if module in versions else ""
            pins[name] = pins.get(name) or pin
    return [name + pin for name, pin in sorted(pins.items())]
