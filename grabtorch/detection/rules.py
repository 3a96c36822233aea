"""The values of the `detect` option, in a module that loads neither torch nor OpenCV."""

from typing import Literal

DetectionRule = Literal["central", "largest", "surest", "none"]
"""How one face is selected among the detections; `"none"` skips detection."""
