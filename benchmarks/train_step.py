"""Trains a 12-layer transformer. Times one marked step or, given `unmarked`, one step for each input line."""

import os
import sys
import time

import torch
from torch import nn

torch.manual_seed(1)
block = nn.TransformerEncoderLayer(d_model=1024, nhead=16, dim_feedforward=4096, dropout=0.0, batch_first=True)
network = nn.TransformerEncoder(block, num_layers=12).to("cuda", torch.bfloat16)
optimiser = torch.optim.AdamW(network.parameters(), fused=True)
batch = torch.randn(8, 512, 1024, device="cuda", dtype=torch.bfloat16)


def timed_step(marked: bool) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    if marked:
        torch.cuda.profiler.start()
    optimiser.zero_grad()
    network(batch).float().square().mean().backward()
    optimiser.step()
    if marked:
        torch.cuda.profiler.stop()
    torch.cuda.synchronize()
    return time.perf_counter() - start


for _ in range(3):
    timed_step(marked=False)
if sys.argv[1:] == ["unmarked"]:
    cores = sorted(os.sched_getaffinity(0))[-2:]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)
    for _ in sys.stdin:
        print(f"{timed_step(marked=False):.6f}", flush=True)
else:
    print(f"seconds {timed_step(marked=True):.6f}")
