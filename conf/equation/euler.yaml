# Gas dynamics. Two or three random states lie side by side, and some carry a wave of density.
# Few waves reach the ends: what an end reflects depends on the grid, and cannot be learned.
name: euler
define:
  u: "momentum / rho"
  p: "(gamma - 1) * (energy - momentum * u / 2)"
  x2: "where(gap < 0.2, 0.5 + gap, 2)"
  rho0: "exp(where(x < 0.5, r1, where(x < x2, r2, r3)) + max(a, 0) * sin(k*x + phase))"
  u0: "drift + where(x < 0.5, u1, where(x < x2, u2, u3))"
  p0: "exp(where(x < 0.5, p1, where(x < x2, p2, p3)))"
rhs:
  rho: "-d(momentum, x)"
  momentum: "-d(momentum * u + p, x)"
  energy: "-d((energy + p) * u, x)"
parameters: {gamma: 1.4}
admissible: ["rho > 0", "p > 0"]
domain: {x: [0, 1]}
boundary: outflow
t_end: 0.14
initial: {rho: "rho0", momentum: "rho0 * u0", energy: "p0 / (gamma - 1) + rho0 * u0^2 / 2"}
sample:
  {r1: [-1.2, 1.2], r2: [-1.2, 1.2], r3: [-1.2, 1.2], p1: [-2, 1], p2: [-2, 1], p3: [-2, 1],
   u1: [-0.4, 0.4], u2: [-0.4, 0.4], u3: [-0.4, 0.4], drift: [-0.6, 0.6],
   gap: [0.03, 0.5], a: [-0.6, 0.3], k: [20, 120], phase: [0, 2*pi]}
settings:
  m: 159
  cnn: {channels: 12}
  training: {epochs: 9, batch_size: 8}
  data: {train: 300, validation: 48}
