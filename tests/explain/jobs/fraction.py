"""limit: the process may have only part of the device."""

import nets
import torch

torch.cuda.set_per_process_memory_fraction(0.3)
model = nets.Transformer(768, 6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
model(nets.tokens(16, 1024)).mean().backward()  # to blame
