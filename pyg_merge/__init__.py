"""Learn which adjacent nodes of a graph are the same thing, and merge them.

Names load on first use, so that the command's `--help` does not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
