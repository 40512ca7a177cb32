"""A border of zeros around each frame, so that no kernel has to ask where an image ends."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spikewise.ops.jit.buffers import empty, split
from spikewise.ops.jit.launch import items_of, kernel
from spikewise.ops.jit.pointers import Bytes, at
from spikewise.ops.jit.vectors import clear

SLACK = 128
"""Bytes that the comparison of windows may read past the end."""


class Job(NamedTuple):
    source: Bytes
    target: Bytes
    depth: int
    height: int
    line: int
    """In bytes, as is `x_edge`."""
    z_edge: int
    y_edge: int
    x_edge: int
    planes: int
    each: int


@kernel(Job)
def _surround(task: int, jobs: Any, scratch: Any) -> None:
    job = jobs[0]
    height, line = job.height + 2 * job.y_edge, job.line + 2 * job.x_edge
    for plane in items_of(task, job.each, job.planes):
        item, z = divmod(plane, job.depth + 2 * job.z_edge)
        clear(at(job.target, plane * height * line), height * line)
        for y in range(job.height if job.z_edge <= z < job.depth + job.z_edge else 0):
            source = at(job.source, ((item * job.depth + z - job.z_edge) * job.height + y) * job.line)
            target = at(job.target, (plane * height + job.y_edge + y) * line + job.x_edge)
            for index in range(job.line):
                target[index] = source[index]


def bordered_bytes(inputs: Tensor, padding: tuple[int, ...]) -> Tensor:
    """The bytes of contiguous spikes or floats [T, B, *space, C], with `padding` around each axis."""
    source = inputs if inputs.dtype == torch.uint8 else inputs.view(-1).view(torch.uint8)
    if not any(padding):
        return source
    frames, batch, *space, channels = inputs.shape
    position = channels * inputs.itemsize
    (depth, height, width), (z_edge, y_edge, x_edge) = (1, 1, *space)[-3:], (0, 0, *padding)[-3:]
    planes = frames * batch * (depth + 2 * z_edge)
    plane = math.prod((height + 2 * y_edge, width + 2 * x_edge, position))
    target, (tasks, each) = empty((planes * plane + SLACK,), torch.uint8), split(planes, plane // 32 + 1)
    sizes = depth, height, width * position, z_edge, y_edge, x_edge * position
    _surround(tasks, Job(source, target, *sizes, planes, each))
    return target
