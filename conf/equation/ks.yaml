# Kuramoto-Sivashinsky. It is chaotic, so a forecast is judged by how long it holds.
name: ks
rhs: {u: "-d(u^2/2, x) - d(u, x, 2) - d(u, x, 4)"}
parameters: {k: 2*pi/22}
domain: {x: [0, 22]}
boundary: periodic
t_end: 100
initial: {u: "a*sin(k*x + p) + b*sin(2*k*x + q) + c*sin(3*k*x + r) + e*sin(4*k*x + s)"}
sample:
  {a: [-0.5, 0.5], b: [0.5, 1], c: [0.5, 1], e: [-0.5, 0.5],
   p: [0, 2*pi], q: [0, 2*pi], r: [0, 2*pi], s: [0, 2*pi]}
metric: forecast
settings: {m: 27}
