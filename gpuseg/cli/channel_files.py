"""Plates that keep each channel of a field in a file of its own, as A01_w1.tif and A01_w2.tif."""

import re
from functools import cache
from pathlib import Path

from gpuseg.io import formats

# ImageXpress ends each name with an identifier of its own.
_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)


class ChannelFiles:
    def __init__(self, option: str) -> None:
        self.tags = [tag.strip() for tag in option.split(",")]
        if len({*self.tags} - {""}) < max(len(self.tags), 2):
            raise ValueError("--channel-files takes two or more parts of names, such as w1,w2")
        longest_first = sorted(self.tags, key=len, reverse=True)
        self._tag = re.compile("|".join(map(re.escape, longest_first)))
        self._in_folder = cache(self._list)

    def firsts(self, files: list[Path]) -> list[Path]:
        """Return the files to segment, and those whose field lacks one, which then fail."""
        fields: dict[object, Path] = {}
        for file in files:
            tag, field = self._parse(file)
            if tag == self.tags[0] or (tag and field not in fields):
                fields[field] = file
        if not fields:
            raise ValueError(f"no input has {self.tags[0]} in its name")
        return list(fields.values())

    def of(self, source: Path) -> dict[str, Path]:
        """Return each channel's file for the field of `source`."""
        found = self._in_folder(source.parent).get(self._parse(source)[1], [])
        for tag in self.tags:
            if (count := sum(own == tag for own, _ in found)) != 1:
                raise ValueError(f"its field needs one file of the channel {tag}, and has {count}")
        return {tag: dict(found)[tag] for tag in self.tags}

    def _list(self, folder: Path) -> dict[object, list[tuple[str, Path]]]:
        fields: dict[object, list[tuple[str, Path]]] = {}
        for file in folder.iterdir():
            tag, field = self._parse(file)
            fields.setdefault(field, []).append((tag, file))
        return fields

    def _parse(self, file: Path) -> tuple[str, object]:
        """Return the last tag in a name, and what the files of its field share."""
        file, _ = formats.split_hdf5(file)
        name = _UUID.sub("", formats.stem(file))
        if not (found := list(self._tag.finditer(name))):
            return "", None
        start, stop = found[-1].span()
        return name[start:stop], (file.parent, name[:start], name[stop:], formats.suffix(file))
