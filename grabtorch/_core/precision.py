"""Full float32 precision for closed-form fits."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def use_full_precision() -> Iterator[None]:
    """Disables autocast and TF32 or bfloat16 matrix products. Also works as a decorator.

    Distances and whitening subtract nearly equal inner products, which 10 bits cannot resolve.
    """
    with contextlib.ExitStack() as stack:
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
        if any(backend.fp32_precision not in ("none", "ieee") for backend in backends):
            for backend in backends:
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            # The getter raises if the precision was set for each back end, as restored above.
            with contextlib.suppress(RuntimeError):
                precision = torch.get_float32_matmul_precision()
                stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
        yield
