import pytest

from napari_classicseg.io import registry


@pytest.fixture(params=["in memory", "lazy"])
def in_memory_and_lazy(request, monkeypatch):
    """Run a test twice: with images loaded into memory, and with all of them opened lazily."""
    monkeypatch.setattr(
        registry,
        "MAX_IN_MEMORY_BYTES",
        0 if request.param == "lazy" else registry.MAX_IN_MEMORY_BYTES,
    )
