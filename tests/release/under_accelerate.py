"""Trains examples/torch_ranking.py under accelerate, by the recipe in docs/pytorch-jobs.md."""

import torch
from accelerate import Accelerator

import sparsefluid.torch as sft
import torch_ranking as example

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
model = sft.DistributedModelParallel(example.Ranker().to(accelerator.device))
loader = torch.utils.data.DataLoader(range(240))
optimizer, loader = accelerator.prepare(example.optimizer_of(model), loader)
for step in loader:
    with accelerator.accumulate(model):
        loss = example.loss_of(model, example.make_batch(int(step), 120))
        accelerator.backward(loss)
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
sft.save_checkpoint("run", model, optimizer)
if accelerator.is_main_process:
    alone = example.Ranker().eval()
    sft.load_checkpoint("run", alone, example.optimizer_of(alone))
    loss = example.loss_of(alone, example.make_batch(1000, 500)).item()
    print("steps", alone.features["item"].table.stats()["steps"], "loss", loss)
accelerator.end_training()
