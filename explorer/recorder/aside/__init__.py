"""Extra calls of the user's code, which neither the recorder nor the program may notice."""
