"""PyTorch programs. Each does its work twice, once in a range, and must get the same bits both times."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

Marker = Callable[[], AbstractContextManager[None]]

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


@contextmanager
def work() -> Iterator[None]:
    torch.cuda.nvtx.range_push("work")
    yield
    torch.cuda.nvtx.range_pop()


def network() -> torch.nn.Module:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.LayerNorm(256), torch.nn.Linear(256, 64)]
    return torch.nn.Sequential(*layers).cuda()


def training(marker: Marker) -> torch.Tensor:
    """A worker process and a pinning thread keep loading batches during the marked step."""
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    data = torch.utils.data.TensorDataset(torch.randn(1024, 64), torch.randn(1024, 64))
    batches = iter(torch.utils.data.DataLoader(data, batch_size=32, num_workers=1, pin_memory=True))

    def step() -> torch.Tensor:
        inputs, targets = (tensor.cuda(non_blocking=True) for tensor in next(batches))
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step()
    torch.cuda.empty_cache()
    with marker():
        loss = step()
        # The allocator has to grow for this, and then gives the memory back.
        loss = loss + torch.ones(16 << 20, device="cuda")[-1]
        torch.cuda.empty_cache()
    results = [loss, step(), *model.parameters()]
    return torch.cat([result.detach().flatten() for result in results])


@torch.no_grad()
def graph_decode(marker: Marker) -> torch.Tensor:
    """Each launch of the graph reads the token and state that the last one left."""
    model = network()
    embedding = torch.randn(64, 64, device="cuda")
    state = torch.zeros(1, 64, device="cuda")
    token = torch.zeros(1, dtype=torch.long, device="cuda")

    def decode() -> None:
        state.mul_(0.5).add_(embedding.index_select(0, token))
        token.copy_(model(state).argmax(dim=1))

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        decode()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        decode()

    tokens = []
    with marker():
        for _ in range(4):
            graph.replay()
            tokens.append(token.item())
    return torch.cat([state.flatten().cpu(), torch.tensor(tokens, dtype=torch.float32)])


def update(state: torch.Tensor, weights: torch.Tensor) -> None:
    state.mul_(0.5).add_(torch.tanh(state @ weights))


def repeat_update(marker: Marker, step: Callable[[torch.Tensor, torch.Tensor], None]) -> torch.Tensor:
    torch.manual_seed(0)
    state, weights = torch.randn(32, 64).cuda(), torch.randn(64, 64).cuda()
    step(state, weights)
    with marker():
        step(state, weights)
        step(state, weights)
    return state


def compiled(marker: Marker) -> torch.Tensor:
    return repeat_update(marker, torch.compile(update))


def tensor_cores(marker: Marker) -> torch.Tensor:
    """On Hopper this product uses clusters, tensor maps and nearly all of the shared memory."""
    torch.manual_seed(0)
    left, right = torch.randn(2, 2048, 2048, device="cuda", dtype=torch.bfloat16)
    with marker():
        return left @ right


def own_profiler(marker: Marker) -> torch.Tensor:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        return repeat_update(marker, update)


def main() -> int:
    programs = [training, graph_decode, compiled, tensor_cores, own_profiler]
    program = {program.__name__.replace("_", "-"): program for program in programs}[sys.argv[1]]
    plain, marked = program(nullcontext), program(work)
    same = torch.equal(plain, marked)
    print("PASS" if same else f"FAIL: the results differ by up to {(plain - marked).abs().max()}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
