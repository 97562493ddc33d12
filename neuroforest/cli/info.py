"""`neuroforest info`."""

import argparse

from neuroforest.backends import describe


def run(argv: list[str]) -> None:
    purpose = "Show versions, compiled architectures, and which back end is in use and why."
    argparse.ArgumentParser(prog="neuroforest info", description=purpose).parse_args(argv)
    print(describe())
