"""With this folder on PYTHONPATH, the cuda back end takes CPU tensors in every Python process."""

from tests.emulator import emulated_cuda

emulator = emulated_cuda()
emulator.__enter__()
