# The linearised shallow water equations: velocities u and v, and surface elevation eta.
name: shallow_water_2d
rhs:
  u: "-g * d(eta, x)"
  v: "-g * d(eta, y)"
  eta: "-depth * (d(u, x) + d(v, y))"
parameters: {g: 9.81, depth: 0.25, k: 2*pi}
domain: {x: [0, 1], y: [0, 1]}
boundary: periodic
t_end: 0.5
initial:
  u: "e * sin(k*y + r)"
  v: "e * sin(k*x + s)"
  eta: "0.1 * exp(a * cos(k*x + p) + b * cos(k*y + q))"
sample:
  {a: [0.3, 1], b: [0.3, 1], e: [-0.3, 0.3],
   p: [0, 2*pi], q: [0, 2*pi], r: [0, 2*pi], s: [0, 2*pi]}
settings: {m: 31, cnn: {layers: 1}}
