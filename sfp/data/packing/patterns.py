"""--labels-from-names: a regular expression that takes labels and the like from a file's name."""

import posixpath
import re
import unicodedata

from sfp.core.errors import UserError, unknown
from sfp.data.listing import File
from sfp.data.packing import ROLES


class NamePattern:
    """A pattern whose groups are named after roles. An unnamed first group is the label.

    It is matched from the start of the name, without the suffix. A pattern with a slash in it is
    matched from the start of the file's path inside the source.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.regex = re.compile(text)
        self.groups = self._groups_by_role()

    def cells(self, file: File) -> dict[str, str]:
        """Return the cell of each of the pattern's roles. All are blank if it does not match."""
        composed = unicodedata.normalize("NFC", file.name)
        path, _ = posixpath.splitext(composed)
        if "/" not in self.text:
            path = posixpath.basename(path)
        match = self.regex.match(path)
        if match is None:
            return dict.fromkeys(self.groups, "")
        return {role: match[group] or "" for role, group in self.groups.items()}

    def check(self, file: File) -> None:
        """Refuse a file in whose name the pattern does not find all that it must."""
        cells = self.cells(file)
        missing = [role for role, cell in cells.items() if not cell]
        if missing == ["attribute"] and len(cells) > 1:  # it matched, and that may be unknown
            return
        if missing:
            raise UserError(
                f"{file}: the pattern {self.text} finds no {missing[0]} in this name. Rename the "
                "file, leave it out with --exclude, or give a pattern that fits every name."
            )

    def _groups_by_role(self) -> dict[str, int]:
        """Return the number of the group that gives each role."""
        roles = [role for role in ROLES if role != "path"]
        named = self.regex.groupindex
        groups = {name: number for name, number in named.items() if name in roles}
        if "label" not in groups and 1 not in groups.values():
            groups["label"] = 1
        for name, number in named.items():
            if number not in groups.values():
                raise UserError(f"--labels-from-names: {unknown('group', name, roles)}")
        return groups
