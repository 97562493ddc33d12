"""The models that can be trained, by name."""

from neuroforest.training.options import Options
from neuroforest.training.recipes.base import Recipe
from neuroforest.training.recipes.forest import ForestRecipe
from neuroforest.training.recipes.grcan import GrCANRecipe
from neuroforest.training.recipes.ndt import NDTRecipe
from neuroforest.training.recipes.oblique import ObliqueRecipe

RECIPES: dict[str, type[Recipe]] = {
    "forest": ForestRecipe,
    "grcan": GrCANRecipe,
    "ndt": NDTRecipe,
    "oblique": ObliqueRecipe,  # after the forest, whose options extend its own
}


def recipe_for(options: Options) -> type[Recipe]:
    for recipe in RECIPES.values():
        if isinstance(options, recipe.options_type):
            return recipe
    raise TypeError(f"{type(options).__name__} are no model's options")
