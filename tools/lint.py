"""Runs every formatter and linter. A file that passed is skipped until it or a header changes."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import layers

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("HINDCAST_BUILD", ROOT / "build"))
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "hindcast" / "lint"
INCLUDE_PATH = [ROOT / "src", ROOT / "include", ROOT / "tests", BUILD / "generated"]
SETTINGS = [".clang-format", ".clang-tidy", ".flake8", "pyproject.toml"]


def project_files(*patterns: str) -> list[Path]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    names = subprocess.check_output(listing, text=True).split("\0")
    return sorted({Path(name) for name in names if Path(name).is_file()})


@cache
def direct_includes(path: Path) -> list[Path]:
    names = layers.INCLUDE.findall(path.read_text())
    places = [folder / name for name in names for folder in [path.parent, *INCLUDE_PATH]]
    return [place.resolve() for place in places if place.is_file()]


def with_includes(path: Path) -> list[Path]:
    files = [path.resolve()]
    for file in files:
        files += [header for header in direct_includes(file) if header not in files]
    return files


def stamp(tool: str, inputs: list[Path]) -> Path:
    digest = hashlib.sha256(tool.encode())
    for path in [*map(Path, SETTINGS), *inputs]:
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return PASSED / digest.hexdigest()


def run(command: list[str], stamps: list[Path]) -> bool:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        print(result.stdout, end="", flush=True)
        return False
    for path in stamps:
        path.touch()
    return True


def check_each(command: list[str], files: list[Path], *settings: Path) -> bool:
    """For a tool that judges each file by itself."""
    stamps = {path: stamp(" ".join(command), [path, *settings]) for path in files}
    changed = [path for path in files if not stamps[path].exists()]
    return not changed or run([*command, *map(str, changed)], [stamps[path] for path in changed])


def check_types(files: list[Path]) -> bool:
    passed = stamp("mypy", files)
    command = ["/usr/bin/mypy", f"--cache-dir={BUILD}/mypy", *map(str, files)]
    return passed.exists() or run(command, [passed])


def check_scripts(files: list[Path]) -> bool:
    """The page's scripts share their names, so they are judged as the one that the build makes."""
    rules = Path(".eslintrc.json")
    eslint = ["env", "NODE_PATH=/usr/share/nodejs", "/usr/bin/eslint", "--format=unix"]
    eslint += ["--no-ignore", "--no-eslintrc", f"--config={rules}"]
    programs = [path for path in files if path.parts[0] != "src"]
    page = check_each([*eslint, "--env=browser"], [BUILD / "generated" / "page.js"], rules)
    return check_each([*eslint, "--env=node"], programs, rules) and page


def tidy(path: Path, compiled: set[str]) -> bool:
    """Files outside the CMake build take their flags from the nearest compile_flags.txt."""
    flag_files = [folder / "compile_flags.txt" for folder in path.parents]
    flag_files = [file for file in flag_files if file.exists()][:1]
    passed = stamp("clang-tidy", with_includes(path) + flag_files)
    if passed.exists():
        return True
    command = ["clang-tidy", "--quiet", "--extra-arg=-Wno-unknown-warning-option", str(path)]
    if str(path.resolve()) in compiled:
        return run([*command, "-p", str(BUILD), "--extra-arg=-Wno-error"], [passed])
    flags = flag_files[0].read_text().split() if flag_files else ["-std=gnu17"]
    return run([*command, "--", *flags, *(f"-I{folder}" for folder in INCLUDE_PATH)], [passed])


def main() -> int:
    os.chdir(ROOT)
    PASSED.mkdir(parents=True, exist_ok=True)
    fix = "--fix" in sys.argv[1:]
    python = project_files("*.py")
    compiled = {unit["file"] for unit in json.loads((BUILD / "compile_commands.json").read_text())}
    misplaced = layers.violations(ROOT / "src")
    print(*misplaced, sep="\n", end="\n" if misplaced else "")
    results = [
        not misplaced,
        check_each(
            ["clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"])],
            project_files("*.c", "*.h", "*.cc"),
        ),
        check_each(["/usr/bin/black", "--quiet", *([] if fix else ["--check", "--diff"])], python),
        check_each(["/usr/bin/flake8"], python),
        check_types([path for path in python if path.parts[0] != "tests"]),
        check_each(["shellcheck"], project_files("*.sh", "*.bash", "dev", ".ci/run")),
        check_scripts(project_files("*.js")),
        all([check_each(["perl", "-wc"], [path]) for path in project_files("*.pl")]),
    ]
    if fix:
        print("lint: reformatted; clang-tidy runs without --fix")
        return 0 if all(results) else 1
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results += pool.map(lambda path: tidy(path, compiled), project_files("*.c"))
    print("lint: clean" if all(results) else "lint: failed (`./dev lint --fix` reformats)")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
