import importlib
import os

import pytest

# JAX would otherwise take most of the GPU's memory from the other libraries.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def need(module):
    """A library that CI installs. Elsewhere, a test that lacks it is skipped."""
    return importlib.import_module(module) if os.environ.get("CI") == "true" else pytest.importorskip(module)


@pytest.fixture
def torch():
    return need("torch")


@pytest.fixture
def jax():
    return need("jax")


@pytest.fixture
def pillow():
    return need("PIL.Image")


@pytest.fixture
def gpu(torch):
    """PyTorch, on a machine with a GPU."""
    if not torch.cuda.is_available():
        pytest.skip("it needs a GPU")
    return torch


@pytest.fixture
def cupy(gpu):
    return need("cupy")


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param
