"""From files to samples: parsing, the recipe, and cells as text and numbers."""
