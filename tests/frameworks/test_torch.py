"""PyTorch's tensors in the Python package, and its hook for DistributedDataParallel."""

import json
import os
import secrets
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from harness.package import gpusum, python
from harness.programs import ROOT
from harness.worker import free_port

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="this host has no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def place(request):
    return request.param


@pytest.fixture
def client(python_client):
    return python_client


def assert_same(result, reference):
    torch.testing.assert_close(result, reference, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "bfloat16", "float32", "complex64"])
def test_tensors_come_back_as_tensors(client, place, dtype):
    a, b = (20 * torch.rand(2, 30, 30, device=place)).to(getattr(torch, dtype))
    for x, y in (a, b), (a.T, b), (a[0, 0], b[0, 0]), (a[:0], b[:0]), (a[0].expand(30, 30), b):
        assert_same(client.add(x, y), x + y)
        assert_same(client.submit([(x, y)])[0].result(), x + y)
    right = a + b.T
    assert client.add(a, b.T, out=b.T).data_ptr() == b.data_ptr()
    assert_same(b.T, right)


def test_lazy_conjugates_and_negatives_are_resolved(client):
    z = torch.tensor([1 + 2j])
    assert client.add(z.conj(), z).item() == 2
    assert client.add(z.conj().imag, z.real).item() == -1
    client.add(z, z, out=z.conj())
    assert z.item() == 2 - 4j


def test_tensors_that_require_grad_are_read_and_written(client, place):
    weight = torch.nn.Parameter(torch.ones(3, device=place))
    loss = weight.square().sum()
    assert not client.add(weight, 2 * weight).requires_grad
    assert client.add(weight, weight, out=weight).tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_kinds_can_be_mixed(client):
    tensor, array = torch.ones(2, dtype=torch.float16), np.ones(2, np.float16)
    assert_same(client.sum([tensor, array], dtype=torch.float32), torch.full([2], 2.0))
    assert isinstance(client.add(array, tensor), np.ndarray)
    with torch.inference_mode():
        assert client.add(array, array, out=tensor.clone()).tolist() == [2, 2]


def test_bfloat16_comes_through_dlpack(client):
    class Foreign:
        __dlpack__ = torch.arange(6, dtype=torch.bfloat16)[::2].__dlpack__

    result = client.add(Foreign(), Foreign())
    assert (result.dtype.name, result.tolist()) == ("bfloat16", [0, 4, 8])


def test_a_tensor_without_plain_values_is_refused(client):
    x = torch.ones(2, 2)
    for odd in x.to_sparse(), x.to("meta"), x.to(torch.float8_e5m2):
        with pytest.raises(gpusum.WrongTypeError, match=r"Sparse|meta|float8"):
            client.add(odd, odd)
    with pytest.raises(gpusum.InvalidError, match="overlaps itself"):
        client.add(x, x, out=torch.ones(2).expand(2, 2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_submitted_tensor_keeps_its_memory(start_worker, dtype):
    worker = start_worker()
    with gpusum.connect(worker.ipc, timeout=60) as client:
        worker.pause()
        x = torch.ones(1 << 20, dtype=dtype)
        (future,) = client.submit([(x, x)])
        with pytest.raises(RuntimeError, match="not resizable"):
            x.resize_(1 << 24)
        x.data = torch.zeros(1, dtype=dtype)
        worker.resume()
        assert (future.result() == 2).all()


def test_a_blocking_call_keeps_the_memory_of_its_tensors(client):
    x = torch.ones(1 << 20)
    client.add(x, x)
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(1 << 24)


def test_ranks_reduce_tensors_and_blocks(client, place):
    mine = client.empty((2, 3), torch.bfloat16).fill_(1)
    theirs = torch.full((2, 3), 3, dtype=torch.bfloat16, device=place)
    name = secrets.token_hex(8)
    other = threading.Thread(target=lambda: client.group(name, 1, 2).all_reduce(theirs))
    other.start()
    client.group(name, 0, 2).all_reduce(mine)
    other.join()
    assert mine.tolist() == theirs.tolist() == [[4] * 3] * 2


def test_state_dicts_are_averaged_and_load_again(client, place):
    def make():
        model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
        model(torch.rand(4, 2, 5, 5))
        return model.to(place, torch.bfloat16, memory_format=torch.channels_last)

    first, second = make().state_dict(), make().state_dict()
    right = {k: ((v.double() + second[k]) / 2).to("cpu", v.dtype) for k, v in first.items()}
    assert_same(client.sum([first, second], mean=True), right)

    total = client.create_total(secrets.token_hex(8))
    total.push(first)
    total.submit(second).result()
    assert_same(total.pull(mean=True), right)
    assert isinstance(client.total(total.name).pull()["0.bias"], np.ndarray)
    assert not make().load_state_dict(client.total(total.name).pull(kind="torch")).missing_keys
    total.drop()


@pytest.mark.long
def test_four_ranks_train_as_they_do_on_gloo(place):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command += [ROOT / "client/examples/train_ddp.py", f"--device={place}"]
    report = json.loads(subprocess.check_output(command, env=os.environ | LOOPBACK, timeout=280))
    assert report["gpusum"]["last_loss"] < report["gpusum"]["first_loss"] / 2
    assert report["largest_difference"] < 1e-5


def test_a_failure_of_the_hook_is_raised_by_backward(cpu_worker, place):
    script = """
        import torch, gpusum.ddp
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(),
                                             rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to(sys.argv[2]))
        group = gpusum.connect(sys.argv[1]).group("left", 0, 1)
        model.register_comm_hook(gpusum.ddp.State(group), gpusum.ddp.all_reduce_hook)
        group.close()
        try:
            model(torch.ones(2, device=sys.argv[2])).sum().backward()
        except RuntimeError as error:
            print(error)
        torch.distributed.destroy_process_group()
    """
    environment = os.environ | LOOPBACK | {"PYTHONWARNINGS": "ignore"}
    assert "the group is closed" in python(script, cpu_worker.ipc, place, env=environment)
