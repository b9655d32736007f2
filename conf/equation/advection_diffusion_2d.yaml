name: advection_diffusion_2d
rhs: {u: "-vx * d(u, x) - vy * d(u, y) + nu * (d(u, x, 2) + d(u, y, 2))"}
parameters: {vx: 1.0, vy: 0.5, nu: 0.01}
domain: {x: [0, 2*pi], y: [0, 2*pi]}
boundary: periodic
t_end: 2.0
initial: {u: "exp(a * cos(x + p) + b * cos(y + q) + c * cos(x - y + r))"}
sample: {a: [0.5, 1.5], b: [0.5, 1.5], c: [0, 1], p: [0, 2*pi], q: [0, 2*pi], r: [0, 2*pi]}
settings: {m: 31, cnn: {kernel: 3}}
