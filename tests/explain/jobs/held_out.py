"""unused_activations: a method evaluates with gradients on, between epochs."""

import nets
import torch


class Runner:
    def __init__(self):
        self.model = nets.Transformer(512, 6).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)

    def run_epoch(self):
        for _ in range(2):
            self.model(nets.tokens(8, 512)).mean().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def accuracy(self):
        self.model.eval()
        return self.model(nets.tokens(128, 512)).argmax(-1)  # to blame


runner = Runner()
runner.run_epoch()
runner.accuracy()
