"""Runs clang-tidy on the C++ files that it is given, with the flags of the build.

Nearly all of clang-tidy's time goes to the system's headers, so a target's files are checked as one
text. If that has a fault, or names that clash, they are checked one by one, and that decides.
"""

import functools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMMANDS = json.loads(Path("build/compile_commands.json").read_text())
# Highway includes a file in itself, and each program has its own main.
STANDS_ALONE = re.compile(r"HWY_TARGET_INCLUDE|QTEST_MAIN|^int main", re.MULTILINE)
MOST_FILES = 24  # in one text, as a fault has each of them checked again
PRIVATE_PART = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DEFINED_NAME = re.compile(
    r"^(?!using|template|TEST)\w[^=({\n]*?(\w+)(?: =|\(| ?\{| :)", re.MULTILINE
)


def compiles(entry: dict[str, str], file: Path) -> bool:
    source = Path(entry["file"])
    is_unity = source.parent.name == "Unity"
    return f'/{file}"' in source.read_text() if is_unity else source == file.resolve()


@functools.cache
def flags_of(file: Path) -> list[str]:
    """A file that this build leaves out takes a neighbour's flags."""
    own = [entry for entry in COMMANDS if compiles(entry, file)]
    entry, *_ = own or [entry for entry in COMMANDS if f"/{file.parent}/" in entry["file"]]
    words = shlex.split(entry["command"])
    return words[1 : words.index("-o")]


@functools.cache
def stands_alone(file: Path) -> bool:
    """A file that this build leaves out may define what a neighbour does."""
    is_built = any(compiles(entry, file) for entry in COMMANDS)
    return not is_built or bool(STANDS_ALONE.search(file.read_text()))


def groups_of(files: list[Path]) -> list[list[Path]]:
    groups: list[tuple[list[Path], set[str]]] = []
    for file in files:
        names = set(DEFINED_NAME.findall("".join(PRIVATE_PART.findall(file.read_text()))))
        for members, taken in groups:
            first = members[0]
            joins = len(members) < MOST_FILES and flags_of(first) == flags_of(file)
            if joins and not names & taken and not stands_alone(first) and not stands_alone(file):
                members.append(file)
                taken |= names
                break
        else:
            groups.append(([file], names))
    return [members for members, _ in groups]


def faults_in(file: Path, flags: list[str]) -> str:
    command = ["clang-tidy-22", "--quiet", "--config-file=.clang-tidy", str(file), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{file}:\n{result.stdout}{result.stderr}" if result.returncode else ""


def faults_in_group(files: list[Path]) -> str:
    flags = flags_of(files[0])
    if len(files) > 1:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
            joined.write("".join(file.read_text() for file in files))
            joined.flush()
            if not faults_in(Path(joined.name), flags):
                return ""
        print(f"lint: checking {files[0]} to {files[-1]} one by one", flush=True)
    return "".join(faults_in(file, flags) for file in files)


if __name__ == "__main__":
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faults = "".join(pool.map(faults_in_group, groups_of(list(map(Path, sys.argv[1:])))))
    sys.exit(faults or 0)
