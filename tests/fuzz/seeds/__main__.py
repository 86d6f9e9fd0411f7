import sys
import tempfile
from pathlib import Path

from ..corpus import HERE
from . import core, dotnet, kernel, trace, windows

for module in (core, dotnet, kernel, trace, windows):
    if sys.argv[1:] and module.__name__.split(".")[-1] not in sys.argv[1:]:
        continue
    with tempfile.TemporaryDirectory() as folder:
        for target, name, content in module.seeds(Path(folder)):
            (HERE / "inputs" / target).mkdir(exist_ok=True)
            (HERE / "inputs" / target / f"seed-{name}").write_bytes(content)
