"""The one folder that the examples write to. A file whose name starts with _ is a helper, not a runner."""

from pathlib import Path

DATA = Path(__file__).parent / "data"


def folder(name: str) -> Path:
    path = DATA / name
    path.mkdir(parents=True, exist_ok=True)
    return path
