import pytest

from spikewise.ops.attention import cpu as attention
from spikewise.ops.jit import vectors
from spikewise.ops.synapse.cpu import Plan


@pytest.fixture(params=[(8, 16 * 8), (16, 32 * 16)], ids=["AVX2", "AVX-512"])
def any_registers(request, monkeypatch):
    """Each kind of machine's choice of panels. Every machine compiles them all."""
    monkeypatch.setattr(vectors, "REGISTER_LANES", request.param[0])
    monkeypatch.setattr(vectors, "REGISTER_FLOATS", request.param[1])
    for cached in (Plan.of, attention._shape):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
