"""leak: a recurrent state is never detached, and the graph is retained."""

import nets
import torch

cell = nets.mlp(2048, 2)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
state = torch.zeros(16384, 2048, device="cuda")
for _ in range(40):
    state = cell(state)  # to blame
    state.mean().backward(retain_graph=True)
