# Korteweg-de Vries: a long wave steepens and breaks up into solitons.
name: kdv
rhs: {u: "-d(u^2/2, x) - dispersion * d(u, x, 3)"}
parameters: {dispersion: 0.0025}
domain: {x: [-1, 1]}
boundary: periodic
t_end: 1.0
initial: {u: "a * cos(pi*x + p) + b * cos(2*pi*x + q)"}
sample: {a: [0.5, 1], b: [-0.3, 0.3], p: [0, 2*pi], q: [0, 2*pi]}
settings: {m: 63}
