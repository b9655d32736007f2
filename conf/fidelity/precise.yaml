# A high-order teacher, refined until it has converged.
name: precise
