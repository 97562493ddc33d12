"""One module per file format. Each `read` gives the training set, the test set, or both in that order."""
