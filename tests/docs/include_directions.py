"""Checks every #include of the product against the arrows in docs/architecture.md."""
import graphlib
import os
import re
import sys
from pathlib import Path

Arrows = dict[str, set[str]]


def read_arrows(page: str) -> Arrows:
    """Maps each folder to all those that it may include. Raises an error if there is a cycle."""
    arrows: Arrows = {}
    for line in page.split("```")[1].splitlines()[1:]:
        steps = [step.replace(",", " ").split() for step in line.split("->")]
        for sources, targets in zip(steps, steps[1:] + [[]]):
            for source in sources:
                arrows.setdefault(source, set()).update(targets)
    for folder in graphlib.TopologicalSorter(arrows).static_order():
        arrows[folder] = arrows[folder].union({folder}, *(arrows[step] for step in arrows[folder]))
    return arrows


def folder_of(path: Path, arrows: Arrows) -> str:
    return next((str(parent) for parent in path.parents if str(parent) in arrows), "")


def wrong_includes(path: Path, text: str, arrows: Arrows) -> list[str]:
    source = folder_of(path, arrows)
    if not source:
        return [f"{path} is in no folder of the picture"]
    wrong = []
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE):
        # A name that leads to no file of the project is the system's, or is generated.
        for base in (path.parent, Path(), Path("include")):
            target = Path(os.path.relpath(base / name))
            if target.is_file() and folder_of(target, arrows) not in arrows[source]:
                wrong.append(f"{path} includes {target}, but no arrows lead there from {source}")
    return wrong


def main() -> None:
    os.chdir(Path(__file__).parents[2])
    arrows = read_arrows(Path("docs/architecture.md").read_text())
    for path, name in [("lib/packet/new.h", "../call/caller.h"),
                       ("lib/endpoint/new.h", "transports/module/module.h"),
                       ("apps/new.h", "benchmarks/peers/echo.h"),
                       ("lib/c/new.h", "lib/base/log.h")]:
        assert wrong_includes(Path(path), f'#include "{name}"', arrows), f"{name} passed in {path}"

    roots = {folder.split("/")[0] for folder in arrows}
    files = [file for root in roots for kind in ("*.cc", "*.h") for file in Path(root).rglob(kind)]
    wrong = [line for file in files for line in wrong_includes(file, file.read_text(), arrows)]
    sys.exit("\n".join(wrong) if wrong else 0)


if __name__ == "__main__":
    main()
