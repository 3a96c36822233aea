"""How each head is fitted to a fold. `base.py` serves any head that needs no special fit."""
