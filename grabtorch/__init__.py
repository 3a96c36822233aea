"""Fast, differentiable GRAB (multi-scale LBP) features for PyTorch.

Names are imported on first use, so a layer in a training loop loads nothing heavier than torch.
"""

import lazy_loader

from grabtorch._core.export_hook import install_export_hook as _install_export_hook

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_install_export_hook()
