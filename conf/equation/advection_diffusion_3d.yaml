name: advection_diffusion_3d
rhs:
  u: >-
    -vx * d(u, x) - vy * d(u, y) - vz * d(u, z) + nu * (d(u, x, 2) + d(u, y, 2) + d(u, z, 2))
parameters: {vx: 1.0, vy: 0.5, vz: 0.25, nu: 0.01}
domain: {x: [0, 2*pi], y: [0, 2*pi], z: [0, 2*pi]}
boundary: periodic
t_end: 1.0
initial: {u: "exp(a * cos(x + p) + b * cos(y + q) + c * cos(z + r) + e * cos(x - y + z))"}
sample:
  {a: [0.5, 1], b: [0.5, 1], c: [0.5, 1], e: [0, 0.5], p: [0, 2*pi], q: [0, 2*pi], r: [0, 2*pi]}
settings: {m: 31, data: {train: 12, validation: 4, test: 8}}
