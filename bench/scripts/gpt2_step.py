"""A training step of a small GPT-2 from transformers, on the CPU."""

import sys

import torch
import turns
from transformers import GPT2Config, GPT2LMHeadModel

BATCH, LENGTH, VOCABULARY = 2, 256, 16384
LENGTHS_VARY = "--vary" in sys.argv

torch.manual_seed(0)
config = GPT2Config(
    vocab_size=VOCABULARY, n_embd=256, n_layer=4, n_head=4, bos_token_id=0, eos_token_id=0
)
model = GPT2LMHeadModel(config).train()
model.loss_type = "ForCausalLM"
optimizer = torch.optim.AdamW(model.parameters())


def step():
    length = int(torch.randint(LENGTH // 2, LENGTH * 3 // 2, ())) if LENGTHS_VARY else LENGTH
    tokens = torch.randint(VOCABULARY, (BATCH, length))
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def make(size):
    tensor = torch.empty(size, dtype=torch.uint8)
    return tensor, tensor.data_ptr()


turns.serve(step, make)
