name: advection
rhs: {u: "-v * d(u, x)"}
parameters: {v: 1.0}
domain: {x: [-pi, pi]}
boundary: dirichlet
t_end: 1.0
exact: {u: "a * sin(b*pi * (x - v*t))"}
sample: {a: [0.5, 2], b: [0.5, 2.5]}
unseen:
  exact: {u: "a * cos(b*pi * (x - v*t)) + sin(b*pi/4 * (x - v*t))"}
metric: paper
schemes:
  lf: {space: upwind, order: 1, time: euler, c: 0.3 / abs(v), q: 1}
  lax_wendroff: {space: central, order: 2, time: lax_wendroff, c: 0.3 / abs(v), q: 1}
  hf: {space: central, order: 4, time: lax_wendroff, c: 0.3 / abs(v), q: 2}
  teacher: {space: central, order: 4, time: lax_wendroff, c: 0.3 / abs(v), q: 2, refine: 1}
settings: {m: 80, cnn: {history: 2}}
