import pytest


@pytest.fixture
def device(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return device


@pytest.fixture(autouse=True)
def _seeded():
    pytest.importorskip("torch").manual_seed(0)
