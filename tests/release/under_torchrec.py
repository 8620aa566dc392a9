"""TorchRec's own inputs and optimizer wrappers, around our modules."""

import torch
from torchrec import KeyedJaggedTensor
from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper

import sparsefluid.torch as sft

features = sft.EmbeddingCollection(
    {"bag": sft.EmbeddingBag(2, mode="sum"), "past": sft.Embedding(2)}
)
keys, weights = torch.arange(7), torch.rand(7)
batch = KeyedJaggedTensor(["past", "other", "bag"], keys, weights, torch.tensor([2, 1, 1, 0, 0, 3]))
rows = features(batch)
torch.testing.assert_close(
    rows["bag"], features["bag"](keys[4:], torch.tensor([0, 0]), weights[4:])
)
torch.testing.assert_close(rows["bag"], features["bag"](batch["bag"]))
torch.testing.assert_close(rows["past"].unbind(), features["past"](keys[:3]).split([2, 1]))

wrapped = KeyedOptimizerWrapper(dict(features.named_parameters()), sft.Adagrad)
optimizer = CombinedOptimizer([wrapped])
for _ in range(60):
    optimizer.zero_grad()
    loss = features(batch)["bag"].square().mean() / 100
    loss.backward()
    optimizer.step()
print("steps", features["bag"].table.stats()["steps"], "loss", loss.item())
