"""Side-by-side measurements. Each module's `run` prints tables, and checks what it timed."""
