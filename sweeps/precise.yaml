# The paper's grid sizes, with a teacher that has converged.
defaults: [paper, {override fidelity: precise}, _self_]
