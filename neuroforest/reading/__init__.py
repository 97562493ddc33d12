"""From files to a `Dataset`: tables, images, and which column is what. Needs the `train` extra."""
