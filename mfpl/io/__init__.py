"""Users' files: read them, infer their layout, and check them against the equation."""
