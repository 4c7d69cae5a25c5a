"""Asks the Hugging Face Hub about a repository's GGUF files, without downloading their weights.

KV Lens has this script built in, and runs it in the Python that has the Hub's client.

    hub_gguf.py REPOSITORY FOLDER            writes the repository's file names to FOLDER/files.json
    hub_gguf.py REPOSITORY FOLDER FILE...    writes each file's header to FOLDER/FILE
"""

import json
import os
import struct
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from huggingface_hub import HfApi, constants, get_session, hf_hub_url
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
)

FIRST_RANGE = 256 << 10
LONGEST_HEADER = 512 << 20
# The bytes of a value, by GGUF's number for its type.
WIDTHS = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
STRING, ARRAY = 8, 9


def blocks(url: str) -> Iterator[bytes]:
    """A file from its start. Each request asks for as many bytes as all the earlier ones."""
    start = 0
    while True:
        wanted = max(start, FIRST_RANGE)
        headers = build_hf_headers() | {"Range": f"bytes={start}-{start + wanted - 1}"}
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
            if response.is_error:
                response.read()
                hf_raise_for_status(response)
            is_part = response.status_code == 206
            if not is_part and start > 0:
                raise OSError("the server stopped serving ranges")
            for block in response.iter_bytes():
                start += len(block)
                wanted -= len(block)
                yield block
        if not is_part or wanted > 0:
            return


class Header:
    """Walks a header only to find its end. KV Lens checks what it holds."""

    def __init__(self, url: str) -> None:
        self.blocks = blocks(url)
        self.data = bytearray()
        self.end = 0

    def skip(self, count: int) -> None:
        self.end += count
        if self.end > LONGEST_HEADER:
            raise ValueError(f"its header is longer than {LONGEST_HEADER >> 20} MiB")
        while len(self.data) < self.end:
            if (block := next(self.blocks, None)) is None:
                raise ValueError("the file ends inside its header")
            self.data += block

    def number(self, code: str) -> int:
        start = self.end
        self.skip(struct.calcsize(code))
        return int(struct.unpack_from(code, self.data, start)[0])

    def skip_values(self, kind: int, count: int = 1) -> None:
        if kind in WIDTHS:
            self.skip(WIDTHS[kind] * count)
        elif kind == STRING:
            for _ in range(count):
                self.skip(self.number("<Q"))
        elif kind == ARRAY and count == 1:
            self.skip_values(self.number("<I"), self.number("<Q"))
        else:
            raise ValueError(f"its header has a value of type {kind}")

    def read(self) -> bytearray:
        self.skip(8)
        if bytes(self.data[:8]) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
            raise ValueError("it is not a little-endian GGUF of version 2 or 3")
        tensors, keys = self.number("<Q"), self.number("<Q")
        for _ in range(keys):
            self.skip_values(STRING)
            self.skip_values(self.number("<I"))
        for _ in range(tensors):
            self.skip_values(STRING)
            self.skip(8 * self.number("<I") + 4 + 8)  # the axes, the type and the offset
        return self.data[: self.end]


def save(path: Path, content: bytes | bytearray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.{os.getpid()}.part")
    part.write_bytes(content)
    part.replace(path)


def main(repository: str, folder: str, *files: str) -> None:
    if not files:
        info = HfApi().model_info(repository, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
        names = sorted(file.rfilename for file in info.siblings or [])
        # FOLDER is in the model's entry of the cache, which the client calls broken without this.
        Path(folder).with_name("snapshots").mkdir(parents=True, exist_ok=True)
        save(Path(folder, "files.json"), json.dumps(names).encode())
        return
    with ThreadPoolExecutor(8) as pool:
        headers = list(pool.map(lambda file: Header(hf_hub_url(repository, file)).read(), files))
    for file, header in zip(files, headers, strict=True):
        save(Path(folder, file), header)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        sys.exit(f"Error: {error}")
