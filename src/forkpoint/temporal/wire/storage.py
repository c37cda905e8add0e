"""External storage in a folder that every worker and client shares."""

import asyncio
import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
)

from forkpoint.errors import StoreError


class FolderDriver(StorageDriver):
    """Each payload is a file that is named by its hash, so writing it again is harmless."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()

    def name(self) -> str:
        return "forkpoint.folder-1"

    async def store(
        self, context: StorageDriverStoreContext, payloads: Sequence[Payload]
    ) -> list[StorageDriverClaim]:
        return [await asyncio.to_thread(self._write, payload) for payload in payloads]

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        return [await asyncio.to_thread(self._read, claim.claim_data["sha256"]) for claim in claims]

    def _write(self, payload: Payload) -> StorageDriverClaim:
        data = payload.SerializeToString(deterministic=True)
        digest = hashlib.sha256(data).hexdigest()
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            with open(Path(scratch, digest), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # history is about to rely on it
            os.replace(file.name, self._folder / digest)
        return StorageDriverClaim(claim_data={"sha256": digest})

    def _read(self, digest: str) -> Payload:
        path = self._folder / digest
        data = path.read_bytes() if re.fullmatch("[0-9a-f]{64}", digest) and path.is_file() else b""
        if hashlib.sha256(data).hexdigest() != digest:
            raise StoreError(f"The payload {digest!r:.80} is missing from {self._folder}, or is damaged.")
        return Payload.FromString(data)
