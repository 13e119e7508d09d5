"""Trains with Lightning on several processes, of which the first starts the others."""

import lightning
import torch
from harness import ready, run_mode
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(128, 128)

    def training_step(self, batch):
        return (self.layer(batch) - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def on_train_epoch_end(self):
        if self.current_epoch == 0:
            ready()


class SaveOnFirstRank(lightning.Callback):
    def on_train_epoch_start(self, trainer, module):
        # Saving ends in a barrier, so every rank must do it.
        if trainer.current_epoch == 1 and trainer.is_global_zero:
            trainer.save_checkpoint("last.ckpt")  # culprit: checkpoint_on_one_rank


def fit(processes, *callbacks):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=processes,
        strategy="ddp",
        # Or Lightning would start MPI, to see whether it runs under mpirun.
        plugins=LightningEnvironment(),
        max_epochs=-1,
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Regression(), DataLoader(torch.randn(1024, 128), batch_size=32))


def trains():
    fit(2)


def checkpoint_on_one_rank():
    """Of three ranks, one can stand out."""
    fit(3, SaveOnFirstRank())


run_mode(trains, checkpoint_on_one_rank)
