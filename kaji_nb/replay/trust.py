"""Signatures. Recorded code runs unasked only if this user's key signed its whole record."""

import hmac
import os
from contextlib import suppress
from functools import cached_property
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.files import data_folder
from kaji_nb.events.canonical import canonical

MAX_SIGNATURES = 8
"""People who share a notebook each keep theirs."""


class RecordSigner:
    def __init__(self) -> None:
        self.key_file = data_folder() / "signing-key"
        self.problem: OSError | None = None
        """Why the key will not outlive this process."""

    def signed(self, data: dict[str, Any]) -> dict[str, Any]:
        if (signature := self._signature(data)) and not self.has_signed(data):
            return data | {"signatures": [*_signatures(data), signature][-MAX_SIGNATURES:]}
        return data

    def has_signed(self, data: dict[str, Any]) -> bool:
        ours = _signatures(data) and self._signature(data)
        return bool(ours) and any(hmac.compare_digest(str(ours), theirs) for theirs in _signatures(data))

    def _signature(self, data: dict[str, Any]) -> str | None:
        """Of canonical JSON, since a front end reorders keys and respells numbers when it saves."""
        try:
            signed = canonical({name: value for name, value in data.items() if name != "signatures"})
        except KajiError:
            return None
        return hmac.new(self._key, signed.encode(), "sha256").hexdigest()

    def keyed(self, data: bytes) -> str:
        """A digest that confirms no guess to anyone else, and that is no signature of a record."""
        return hmac.new(self._key, b"\0" + data, "sha256").hexdigest()

    @cached_property
    def _key(self) -> bytes:
        new = os.urandom(32).hex().encode()
        try:
            if not self.key_file.exists():
                self._create(new)
            if len(key := self.key_file.read_bytes().strip()) < 32:
                raise OSError(f"{self.key_file} is damaged: delete it")
        except OSError as error:
            self.problem = error
            return new
        return key

    def _create(self, key: bytes) -> None:
        """Of two kernels that start at once, the first wins, and the other never reads half a key."""
        self.key_file.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft = self.key_file.with_name(f".{os.urandom(4).hex()}.tmp")
        try:
            draft.touch(0o600)
            draft.write_bytes(key)
            try:
                os.link(draft, self.key_file)
            except OSError:  # It exists by now, or the file system has no links.
                if not self.key_file.exists():
                    draft.replace(self.key_file)
        finally:
            with suppress(OSError):
                draft.unlink()


def _signatures(data: dict[str, Any]) -> list[str]:
    found = data.get("signatures")
    return [s for s in found if isinstance(s, str) and s.isascii()] if isinstance(found, list) else []
