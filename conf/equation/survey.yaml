# Acoustic shots in rock of two phases, below a free surface. Lengths are in m, and times in s.
name: survey
media:
  phase: {cells: [384, 256], value: "where(random_field(6) > 0, 1, 0)"}
define:
  k: "8.0e9 * (1 + 3 * phase)"
  rho: "2000 * (1 + 0.3 * phase)"
rhs: {u: v, v: "(d(k * d(u, x), x) + d(k * d(u, z), z) + s) / rho"}
sources: [s]
max_frequency: 25
domain: {x: [0, 768], z: [0, 512]}
boundary: {x: absorbing, z: [dirichlet, absorbing]}
t_end: 0.6
