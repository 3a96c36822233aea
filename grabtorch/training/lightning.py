"""Base classes for both of Lightning's packages, whose trainers reject each other's modules."""

import importlib
import importlib.metadata
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or "pytorch_lightning" in sys.modules or "lightning.pytorch" not in sys.modules:
    import pytorch_lightning as pl
    from pytorch_lightning.plugins import environments
else:
    import lightning.pytorch as pl
    from lightning.pytorch.plugins import environments

__all__ = ["LightningDataModule", "LightningModule", "environments", "pl"]

# A trainer calls these only if their code differs from that of its own package's base class.
_OPTIONAL_HOOKS = (
    *("configure_model", "configure_sharded_model", "lr_scheduler_step", "optimizer_step"),
    *("train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader"),
)


def _import_other_package() -> ModuleType | None:
    """Returns the package that is not `pl`, if it is installed in the same version."""
    try:
        versions = set(map(importlib.metadata.version, ("lightning", "pytorch-lightning")))
        name = "lightning.pytorch" if pl.__name__ == "pytorch_lightning" else "pytorch_lightning"
        return importlib.import_module(name) if len(versions) == 1 else None
    except ImportError:
        return None


class _TrainerHook:
    """Resolves to the method of that one of `bases` whose package has the attached trainer."""

    def __init__(self, name: str, bases: dict[ModuleType, type]) -> None:
        self.name, self.bases = name, bases

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        state = getattr(instance, "__dict__", {})
        trainer = state.get("_trainer") or state.get("trainer")
        package = next((x for x in self.bases if isinstance(trainer, x.Trainer)), pl)
        return getattr(self.bases[package], self.name).__get__(instance, owner)


def _combine_bases(name: str) -> Any:
    if (other := _import_other_package()) is None:
        return getattr(pl, name)
    bases = {package: getattr(package, name) for package in (pl, other)}
    hooks = {x: _TrainerHook(x, bases) for x in _OPTIONAL_HOOKS if hasattr(bases[pl], x)}
    return type(name, tuple(bases.values()), {"__module__": __name__, **hooks})


if TYPE_CHECKING:
    from pytorch_lightning import LightningDataModule, LightningModule
else:
    LightningModule, LightningDataModule = map(
        _combine_bases, ("LightningModule", "LightningDataModule")
    )
