"""large_allocation: labels are made one-hot over a large vocabulary."""

import nets
import torch

model = nets.Transformer(256, 1, words=50000).cuda()
ids = nets.tokens(32, 512)
logits = model(ids)
targets = torch.nn.functional.one_hot(ids, 50000)  # to blame
