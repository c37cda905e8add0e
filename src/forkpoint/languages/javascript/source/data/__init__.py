"""What the host answers in the middle of a script: time zones, locales, and the digests of long data.

The data is in two pinned packages, whose files are checked against hashes in `runtime.toml`. So a question
has the same answer on every host, or none, and nothing needs recording in the journal. Nothing is read until
the first question.
"""

import base64
import hashlib
import json
from typing import Any

from .locales import Locales
from .pinned import WrongPackage
from .zones import Zones

__all__ = ["Data", "WrongPackage"]


class Data:
    def __init__(self, rules: dict[str, Any], files: dict[str, bytes]) -> None:
        self._locales = Locales(rules["locales"], files["data/amendments.toml"])
        self._zones = Zones(rules["time_zones"])

    def answer(self, question: str) -> str:
        """Both are JSON. `js/on-demand/locale.js` asks. Raises WrongPackage."""
        try:
            return json.dumps(self._find(json.loads(question)), separators=(",", ":"))
        except (ValueError, LookupError, TypeError, AttributeError):
            # A script that replaces JSON.stringify can garble a question. That must fail the script alone.
            return "null"

    def _find(self, question: Any) -> Any:
        match question:
            case ["locales"]:
                return self._locales.tags
            case ["locale", tag, *paths]:
                return [self._locales.find(tag, path) for path in paths]
            case ["digest", "SHA-1" | "SHA-256" | "SHA-384" | "SHA-512" as name, data]:
                return hashlib.new(name.replace("SHA-", "sha"), base64.b64decode(data)).hexdigest()
            case ["zones"]:
                return sorted({self._locales.zone(name)["id"] for name in self._zones.names.values()})
            case ["zone", asked]:
                name = self._zones.names.get(asked.lower())
                return name and self._locales.zone(name) | self._zones.offsets(name)
        return None
