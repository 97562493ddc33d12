"""Plain PyTorch: the oracle in tests, and the path for other devices, higher derivatives and torch.func."""
