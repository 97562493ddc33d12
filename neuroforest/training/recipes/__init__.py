"""The models that can be trained, by name."""

from neuroforest.training.recipes.base import Recipe

RECIPES: dict[str, type[Recipe]] = {}
