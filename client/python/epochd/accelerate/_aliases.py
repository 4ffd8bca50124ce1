"""Which places hold one and the same object, since each value is stored and restored by itself."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

Path = tuple[Any, ...]
# A path to an object, and the others that must lead to it after a restore.
Aliases = list[tuple[Path, list[Path]]]

SCALARS = {bool, int, float, str, bytes, type(None)}


def find_aliases(
    roots: Iterable[tuple[Path, object]],
    get_parts: Callable[[Path, Any], Iterable[tuple[Path, object]]],
    is_in_place: Mapping[Path, bool],
) -> Aliases:
    """`is_in_place` has the paths of the changes. Any other object stays where it is."""
    found: dict[int, list[Path]] = {}
    # The list grows, and keeps each object alive so that no id comes twice.
    pending = list(roots)
    for path, value in pending:
        if type(value) not in SCALARS:
            if id(value) not in found:
                pending += get_parts(path, value)
            found.setdefault(id(value), []).append(path)

    def is_copied(path: Path) -> bool:
        is_within_change = any(path[:length] in is_in_place for length in range(len(path)))
        return is_within_change or not is_in_place.get(path, True)

    ordered = (sorted(paths, key=is_copied) for paths in found.values() if len(paths) > 1)
    pairs = ((first, [*filter(is_copied, others)]) for first, *others in ordered)
    return [pair for pair in pairs if pair[1]]
