"""Measure the app in this process, with no command started for each trial."""

import sys
from pathlib import Path

from app import answer

import gate

report = gate.run("find-article", target=answer, directory=Path(__file__).parent)
print(report.verdict)
sys.exit(report.verdict != "pass")
