"""Trains examples/torch_ranking.py under Lightning, resumes it, and predicts uneven parts."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import sparsefluid.torch as sft
import torch_ranking as example
from sparsefluid.torch.lightning import ModelParallelStrategy


class Ranking(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.ranker = example.Ranker()

    def loss(self, step):
        return example.loss_of(self.ranker, example.make_batch(int(step), 120))

    def training_step(self, step):
        return self.loss(step)

    def validation_step(self, step):
        self.log("loss", self.loss(step), sync_dist=True, batch_size=120)

    def predict_step(self, step):
        return self.loss(step)

    def configure_optimizers(self):
        return example.optimizer_of(self)


def steps(first, count):
    return torch.utils.data.DataLoader(torch.arange(first, first + count), batch_size=None)


def trainer(epochs):
    return lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=ModelParallelStrategy(),
        max_epochs=epochs,
        accumulate_grad_batches=2,
        gradient_clip_val=1.0,
        callbacks=[ModelCheckpoint("run", save_last=True)],
        logger=False,
        enable_progress_bar=False,
    )


trainer(1).fit(Ranking(), steps(0, 120), steps(1000, 4))
resumed, model = trainer(2), Ranking()
resumed.fit(model, steps(120, 120), steps(1000, 4), ckpt_path="run/last.ckpt")
losses = resumed.predict(model, steps(2000, 3))
[again] = trainer(2).validate(Ranking(), steps(1000, 4), ckpt_path="run/last.ckpt", verbose=False)
if resumed.is_global_zero:
    sft.load_checkpoint("run/last.ckpt.tables", alone := Ranking())
    torch.testing.assert_close(alone.eval().loss(2000), losses[0])
    print("steps", alone.ranker.features["item"].table.stats()["steps"], "loss", again["loss"])
