"""The least that any check must do: hash each trials file, and decode each line and its answer.

It uses the same JSON library as the gate.

python bare_loop.py TRIALS_DIRECTORY
"""

import sys
from hashlib import sha256
from pathlib import Path

from msgspec.json import decode

for path in Path(sys.argv[1]).glob("*/*.jsonl"):
    content = path.read_bytes()
    sha256(content).digest()
    for line in content.splitlines()[1:]:
        decode(decode(line)["output"].removeprefix("```json").removesuffix("```"))
