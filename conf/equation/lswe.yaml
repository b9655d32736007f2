# The linearised shallow water equations: velocity u and surface elevation eta.
name: lswe
rhs:
  u: "-g * d(eta, x)"
  eta: "-depth * d(u, x)"
parameters: {g: 9.81, depth: 0.25, c: sqrt(g * depth), k: 2*pi}
domain: {x: [0, 1]}
boundary: periodic
t_end: 1.0
exact:
  u: "a * c/depth * cos(k * (c*t - x))"
  eta: "a * cos(k * (c*t - x))"
sample: {a: [0.2, 1]}
unseen:  # the training wave, and one of half its length that travels the other way
  exact:
    u: "c/depth * (a * cos(k * (c*t - x)) - b * cos(2*k * (c*t + x)))"
    eta: "a * cos(k * (c*t - x)) + b * cos(2*k * (c*t + x))"
  sample: {a: [0.2, 1], b: [0.2, 1]}
metric: paper
schemes:
  lf: {space: central, order: 2, time: rk4, c: 0.5, q: 1}
  hf: {space: central, order: 4, time: rk4, c: 0.5, q: 1}
  teacher: {space: central, order: 4, time: rk4, c: 0.5, q: 1, refine: 2}
settings: {m: 20}
