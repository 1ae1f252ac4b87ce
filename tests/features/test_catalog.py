import json

from kernel_agent.config.settings import Settings
from kernel_agent.features import catalog


def test_a_clean_export_is_no_session(work):
    for name, ours in {"talk": {}, "report": {"clean": {}}}.items():
        metadata = {"kernel_agent": {"format": 1, **ours}}
        document = {"cells": [], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        (work / f"{name}.ipynb").write_text(json.dumps(document))
    assert [entry.path.stem for entry in catalog.sessions(Settings(), work)] == ["talk"]
