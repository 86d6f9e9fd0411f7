"""Checks that each #include under src/ points to the file's own layer or a lower one."""

import re
from pathlib import Path

LAYERS = [
    ["base"],
    ["format"],
    ["target", "symbols", "unwind"],
    ["translate", "runtime"],
    ["record", "replay", "kernel", "dotnet"],
    ["threads", "heap", "query", "origin", "locks"],
    ["report"],
    ["cli"],
]
RANK = {folder: rank for rank, folders in enumerate(LAYERS) for folder in folders}
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


def violations(src: Path) -> list[str]:
    found = []
    for path in sorted(src.rglob("*.[chS]")):
        name = path.relative_to(src)
        folder = name.parts[0]
        if folder not in RANK:
            found.append(f"src/{name}: its folder is in no layer; add it to tools/layers.py")
            continue
        for included in INCLUDE.findall(path.read_text()):
            if ".." in Path(included).parts:
                found.append(f"src/{name}: name {included} from src/, without '..'")
            elif RANK.get(included.split("/")[0], 0) > RANK[folder]:
                found.append(f"src/{name}: includes {included}, which is in a higher layer")
    return found
