name: heat
rhs: {u: "kappa * d(u, x, 2)"}
parameters: {kappa: 1.0}
domain: {x: [-pi, pi]}
boundary: dirichlet
t_end: 0.1
exact: {u: "c + a * exp(-kappa * (b*pi)^2 * t) * sin(b*pi*x)"}
sample: {a: [1, 2], b: [0.3, 0.5], c: [0, 0.25]}
unseen:
  exact:
    u: >-
      c + a * exp(-kappa * (b*pi)^2 * t) * cos(b*pi*x)
      + exp(-kappa * (b*pi/4)^2 * t) * sin(b*pi/4*x)
metric: paper
schemes:
  lf: {space: central, order: 2, time: euler, c: 0.49 / kappa, q: 2}
  hf: {space: central, order: 4, time: euler, c: 0.49 / kappa, q: 4}
  teacher: {space: central, order: 4, time: euler, c: 0.49 / kappa, q: 4, refine: 1}
settings: {m: 40}
