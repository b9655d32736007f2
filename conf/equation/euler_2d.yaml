# Gas dynamics in the plane: four random states meet at a point, and a disc holds a fifth.
name: euler_2d
define:
  u: "momentum_x / rho"
  v: "momentum_y / rho"
  p: "(gamma - 1) * (energy - (momentum_x * u + momentum_y * v) / 2)"
  across: "x - x0 + max(tilt, 0) * (y - y0)"
  up: "y - y0 - max(tilt, 0) * (x - x0)"
  disc: "(x - x1)^2 + (y - y1)^2 - max(radius, 0)^2"
  rho0: "exp(where(disc < 0, r5, where(across < 0, where(up < 0, r1, r2), where(up < 0, r3, r4))))"
  p0: "exp(where(disc < 0, p5, where(across < 0, where(up < 0, p1, p2), where(up < 0, p3, p4))))"
  u0: "where(across < 0, where(up < 0, u1, u2), where(up < 0, u3, u4))"
  v0: "where(across < 0, where(up < 0, v1, v2), where(up < 0, v3, v4))"
rhs:
  rho: "-d(momentum_x, x) - d(momentum_y, y)"
  momentum_x: "-d(momentum_x * u + p, x) - d(momentum_x * v, y)"
  momentum_y: "-d(momentum_y * u, x) - d(momentum_y * v + p, y)"
  energy: "-d((energy + p) * u, x) - d((energy + p) * v, y)"
parameters: {gamma: 1.4}
admissible: ["rho > 0", "p > 0"]
domain: {x: [0, 1], y: [0, 1]}
boundary: outflow
t_end: 0.2
initial:
  rho: "rho0"
  momentum_x: "rho0 * u0"
  momentum_y: "rho0 * v0"
  energy: "p0 / (gamma - 1) + rho0 * (u0^2 + v0^2) / 2"
sample:
  {r1: [-1, 1], r2: [-1, 1], r3: [-1, 1], r4: [-1, 1], r5: [-1, 1],
   p1: [-1, 1], p2: [-1, 1], p3: [-1, 1], p4: [-1, 1], p5: [-1.5, 1.5],
   u1: [-0.6, 0.6], u2: [-0.6, 0.6], u3: [-0.6, 0.6], u4: [-0.6, 0.6],
   v1: [-0.6, 0.6], v2: [-0.6, 0.6], v3: [-0.6, 0.6], v4: [-0.6, 0.6],
   x0: [0.4, 0.6], y0: [0.4, 0.6], tilt: [-1, 1], x1: [0.3, 0.7], y1: [0.3, 0.7], radius: [-0.2, 0.3]}
settings: {m: 47, training: {epochs: 8}}
