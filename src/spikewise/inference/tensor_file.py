"""Safetensors files with a typed header, a format version and a checksum. Reading one runs none of it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from spikewise.errors import SpikewiseError
from spikewise.files import atomic_path

Tensors = dict[str, Tensor]
Header = TypeVar("Header", bound=BaseModel)


@dataclass(frozen=True)
class FileFormat:
    """One kind of file. `remedy` tells the user what to do about a damaged one."""

    kind: str
    version: int
    remedy: str

    def write(self, path: Path, header: BaseModel, tensors: Tensors) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        metadata = {"spikewise": self.kind, "version": str(self.version), "header": header.model_dump_json()}
        metadata["checksum"] = checksum(metadata, tensors)
        with atomic_path(path) as partial:
            partial.write_bytes(_sorted(save(tensors, metadata)))  # save_file hides a full disk's OSError

    def read(self, path: Path, header_type: type[Header]) -> tuple[Header, Tensors]:
        if not path.is_file():
            cause = "is not a file" if path.exists() else "does not exist"
            raise SpikewiseError(f"{path} {cause}. Give the path of a spikewise {self.kind} file.")
        try:
            with safe_open(path, framework="pt") as file:
                metadata = file.metadata() or {}
                self._check_format(path, metadata)
                # Copies, because a mapped tensor would follow later changes to the file.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise self.refusal(
                path, f"is cut short or is no safetensors file ({error}); pickled files are never opened"
            ) from None
        if metadata.pop("checksum", None) != checksum(metadata, tensors):
            raise self.refusal(path, "was altered or damaged: its checksum does not match")
        try:
            return header_type.model_validate_json(metadata.get("header", "")), tensors
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise self.refusal(path, f"has an invalid header ({where}: {first['msg']})") from None

    def refusal(self, path: Path, cause: str) -> SpikewiseError:
        return SpikewiseError(f"{path} {cause}. {self.remedy}")

    def _check_format(self, path: Path, metadata: dict[str, str]) -> None:
        if metadata.get("spikewise") != self.kind:
            raise self.refusal(path, f"is not a spikewise {self.kind} file")
        if metadata.get("version") != str(self.version):
            raise SpikewiseError(
                f"{path} has format version {metadata.get('version')}, but this spikewise reads version "
                f"{self.version}. Install the version of spikewise that wrote it, or a later one."
            )


def _sorted(content: bytes) -> bytes:
    """Safetensors writes its metadata in a random order, but equal models should be equal files."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return b"".join([len(header).to_bytes(8, "little"), header, memoryview(content)[end:]])


def checksum(metadata: dict[str, str], tensors: Tensors) -> str:
    """SHA-256 over the metadata and each tensor's name, type, shape and bytes."""
    digest = hashlib.sha256()
    for key in sorted(metadata):
        digest.update(f"{key}\0{metadata[key]}\0".encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        digest.update(f"{name}\0{tensor.dtype}\0{list(tensor.shape)}\0".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def join_groups(groups: dict[str, Tensors]) -> Tensors:
    return {
        f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()
    }


def take_group(tensors: Tensors, group: str) -> Tensors:
    prefix = f"{group}."
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
