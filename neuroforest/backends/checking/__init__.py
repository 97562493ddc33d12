"""Comparing kernels with the reference on the user's own device: at first use, and all at once on request.

Nobody can test every card, driver and assembler, and assemblers do miscompile.
"""
