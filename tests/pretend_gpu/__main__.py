"""`python -m tests.pretend_gpu [--emulated] train digits` runs a neuroforest command on a pretend GPU."""

import sys

from neuroforest.cli import main
from tests.pretend_gpu import pretend_gpus

with pretend_gpus(emulated="--emulated" in sys.argv):
    raise SystemExit(main([word for word in sys.argv[1:] if word != "--emulated"]))
