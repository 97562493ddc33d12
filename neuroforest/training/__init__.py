"""From a data set to a saved model: the one trainer behind the command line and the scikit-learn estimators.

Needs the `train` extra.
"""
