"""The forest ops on a GPU, built from a few kernels that CUDA and Triton each supply.

The fused tier does everything in one kernel. The staged tier takes what does not fit: torch does the large matrix
products, a kernel does the gates and paths between them, and rows go in blocks so that memory stays bounded.
"""
