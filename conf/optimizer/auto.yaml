# adam. Any key of an optimizer is passed to its class, as in +optimizer.eps=1e-6.
name: auto
