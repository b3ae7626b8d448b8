"""CUDA tensors of PyTorch and arrays of CuPy, with a worker on their GPU and one on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.package import gpusum
from harness.worker import Worker, has_gpu

if not has_gpu():
    pytest.skip("this host has no GPU", allow_module_level=True)
torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")

SIZES = pytest.mark.parametrize("count", [0, 1001, (3 << 20) + 1])
BUSY_CYCLES = 100_000_000


@pytest.fixture(scope="module", params=["gpu", "cpu"])
def client(request):
    with Worker(request.param) as worker, gpusum.connect(worker.ipc, timeout=60) as connected:
        yield connected


@pytest.fixture(params=["torch", "cupy"])
def kind(request):
    """Gives a CUDA tensor as an array of that library, on the same memory."""
    return cupy.from_dlpack if request.param == "cupy" else lambda tensor: tensor


def assert_same(result, reference, kind):
    assert type(result) is type(kind(reference))
    torch.testing.assert_close(torch.from_dlpack(result), reference, rtol=0, atol=0)


@SIZES
def test_sums(client, kind, count):
    a, b = torch.rand(2, count, device="cuda")
    assert_same(client.add(kind(a), kind(b)), a + b, kind)
    assert_same(client.add(kind(a), b.cpu().numpy()), a + b, kind)
    assert_same(client.submit([(kind(a), kind(b))])[0].result(), a + b, kind)
    expected = a[::2] + b[::2]
    assert_same(client.add(kind(a)[::2], kind(b)[::2], out=kind(a)[::2]), expected, kind)


@SIZES
def test_blocks(client, kind, count):
    is_torch = isinstance(kind(torch.ones(1, device="cuda")), torch.Tensor)
    block = client.empty((3, count), torch.float32 if is_torch else "float32", "cuda")
    a, b = torch.rand(2, count, device="cuda")
    block[0], block[1] = kind(a), kind(b)
    assert_same(client.add(*block), a + b, kind)


@SIZES
def test_totals(client, kind, count):
    tensors = {
        "weights": torch.rand(count, device="cuda"),
        "phases": torch.rand(2, 3, dtype=torch.complex64, device="cuda"),
        "halves": torch.rand(7, device="cuda").half(),
    }
    total = client.create_total("gpu")
    try:
        for _ in range(2):
            total.push({name: kind(tensor) for name, tensor in tensors.items()})
        pulled, on_host = total.pull(device="cuda"), total.pull()
    finally:
        total.drop()
    for name, tensor in tensors.items():
        assert_same(pulled[name], 2 * tensor, kind)
        assert torch.equal(torch.as_tensor(on_host[name]), 2 * tensor.cpu())


def test_an_array_is_pulled_to_where_it_was_pushed_from(client, kind):
    tensor, total = torch.rand(5, 7, device="cuda"), client.create_total("one")
    total.push(kind(tensor))
    pulled = total.pull()
    total.drop()
    assert_same(pulled, tensor, kind)


@SIZES
def test_all_reduce(client, kind, count):
    tensors = torch.randint(1000, (3, count), device="cuda").float()
    expected = tensors.sum(0)

    def take_part(rank):
        with client.group("gpu", rank, len(tensors)) as group:
            return group.all_reduce(kind(tensors[rank]))

    with ThreadPoolExecutor(len(tensors)) as threads:
        for result in threads.map(take_part, range(len(tensors))):
            assert_same(result, expected, kind)


@pytest.mark.filterwarnings("ignore:.*ExternalStream")
@pytest.mark.parametrize("count", [1001, 3 << 20])
def test_a_call_waits_for_the_current_stream(client, kind, count):
    tensor = torch.zeros(count, device="cuda")
    array, stream = kind(tensor), torch.cuda.Stream()
    client.add(array, array)  # so that the next call has nothing slow to do first
    with torch.cuda.stream(stream), cupy.cuda.ExternalStream(stream.cuda_stream):
        torch.cuda._sleep(BUSY_CYCLES)
        tensor.fill_(1)
        result = client.add(array, array)
    assert_same(result, torch.full_like(tensor, 2), kind)


def test_an_output_with_gaps_is_complete_on_return(client):
    a, out = torch.ones(16 << 20, device="cuda"), torch.zeros(16 << 20, 8, device="cuda")
    client.add(a, a, out=out[:, 0])
    assert torch.cuda.current_stream().query()
    assert (out[:, 0] == 2).all() and not out[:, 1:].any()
