name: burgers_2d
rhs: {u: "-d(u^2/2, x) - d(u^2/2, y) + nu * (d(u, x, 2) + d(u, y, 2))"}
parameters: {nu: 0.05}
domain: {x: [0, 2*pi], y: [0, 2*pi]}
boundary: periodic
t_end: 1.5
initial: {u: "a * sin(x + p) + b * sin(y + q) + c * sin(x + y + r) + e * sin(x - y + s)"}
sample:
  {a: [-0.5, 0.5], b: [-0.5, 0.5], c: [-0.5, 0.5], e: [-0.5, 0.5],
   p: [0, 2*pi], q: [0, 2*pi], r: [0, 2*pi], s: [0, 2*pi]}
schemes:
  lf: {space: upwind, order: 1, time: euler}
settings: {m: 31}
