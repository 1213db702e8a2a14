"""Decentralized controllers for robot swarms, learned with graph neural networks.

The public names are listed in `__init__.pyi`. Each is imported when first used, since torch,
Lightning and MLflow take seconds to load.
"""

import os

import lazy_loader

# OpenMP reads this as torch loads. By default its idle threads spin, which on a shared machine takes the
# cores from the threads that they wait for.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
