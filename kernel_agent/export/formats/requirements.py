"""The distributions that a script needs, from its imports and the notebook's recorded versions."""

import ast
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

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


def recorded(notebook: Notebook) -> tuple[str | None, dict[str, str]]:
    """The version of Python, and of each distribution, that the notebook ran with."""
    environment = notebook.meta.get("environment")
    environment = environment if isinstance(environment, dict) else {}
    packages = environment.get("packages")
    versions = {
        _normal(name): version[0]  # Without a local part, which no index has.
        for name, text in (packages.items() if isinstance(packages, dict) else ())
        if _NAME.fullmatch(name) and (version := _VERSION.match(str(text)))
    }
    info = notebook.document["metadata"].get("language_info")
    stated = environment.get("python") or (info.get("version") if isinstance(info, dict) else "")
    python = re.match(r"3\.\d+", str(stated))
    return python[0] if python else None, versions


def is_local(notebook: Notebook, module: str) -> bool:
    setup = main_setup(notebook)
    folder = notebook.path.parent / Path(str(setup.meta.get("cwd", ".")) if setup else ".")
    places = (root / module for root in (folder, folder / "src"))
    return any(p.with_suffix(".py").is_file() or any(p.glob("*.py")) for p in places)


def requirements(notebook: Notebook, code: str, tried: str) -> list[str]:
    """`tried` is the code of failed cells, whose imports may be just what was missing."""
    versions, providers = recorded(notebook)[1], metadata.packages_distributions()
    needed, names = set(imports(code)), set()
    for module in {*needed, *imports(tried)} - {*sys.stdlib_module_names, "kernel_agent", "rt"}:
        if is_local(notebook, module):
            continue
        found = [_normal(name) for name in providers.get(module) or [_KNOWN.get(module, module)]]
        used = [name for name in found if name in versions]
        if used or module in needed or module in providers:
            names.update(used or found[:1])
    if "pandas" in names:
        names |= {name for use, name in _ENGINES.items() if re.search(use, code)}
    for line in _INSTALL.findall(code):
        words = re.findall(r"""(?:^|[\s'"])([A-Za-z][\w.-]*)""", "".join(line))
        names |= {_normal(word) for word in words} & set(versions)
    return [f"{name}=={versions[name]}" if name in versions else name for name in sorted(names)]
