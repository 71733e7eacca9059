"""stream_cache: each CUDA graph has a pool of its own."""

import nets
import torch

model = nets.mlp(2048, 2).requires_grad_(False)
x = torch.randn(65536, 2048, device="cuda")
model(x)
graphs = []
for rows in (65536, 60000, 56000, 52000, 48000):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x[:rows]).mean(0)
    graphs.append((graph, y))
model(torch.randn(120_000, 2048, device="cuda"))
