"""Whole models, built from the layers and ops."""
