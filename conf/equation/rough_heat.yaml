# Diffusion in a composite of two phases, from a pulse of heat that moves.
name: rough_heat
media:
  k: {cells: [192, 192], value: "where(random_field(0.015) > 0, 20, 1)"}
parameters: {width: 0.07, duration: 5.0e-4}
define:
  source: "exp(-((x - x0)^2 + (y - y0)^2) / (2 * width^2)) * exp(-(t / duration - 2)^2)"
rhs: {u: "d(k * d(u, x), x) + d(k * d(u, y), y) + source / duration"}
domain: {x: [0, 1], y: [0, 1]}
boundary: {x: dirichlet, y: neumann}
t_end: 4.0e-3
initial: {u: 0}
sample: {x0: [0.1, 0.9], y0: [0.1, 0.9]}
