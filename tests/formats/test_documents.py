"""Lazy loading of the YAML library."""

import subprocess
import sys

import pytest

from gate.core.errors import InputError
from gate.formats.documents import parse_document


@pytest.mark.parametrize(("file", "is_imported"), [("a.json", False), ("a.yaml", True)])
def test_yaml_library_is_imported_only_to_parse_yaml(file, is_imported):
    script = "import sys, gate.formats.documents as d; d.parse_document(b'[1]', sys.argv[1]); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script, file], capture_output=True, text=True, check=True)
    assert ("ruamel.yaml" in process.stdout.split()) == is_imported


@pytest.mark.parametrize(
    "text", ['{"a": 1, "a": 2}', '{"a": 1, "\\u0061": 2}', '{"a": 1, "a": "\\u003a"}', '[{"b": {"a": ":", "a": "::"}}]']
)
def test_duplicate_key_is_rejected_however_it_is_written(text):
    with pytest.raises(InputError, match="appears twice"):
        parse_document(text.encode(), "a.json")
