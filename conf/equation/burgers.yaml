name: burgers
rhs: {u: "-d(u^2/2, x) + nu * d(u, x, 2)"}
parameters: {nu: 0.01}
domain: {x: [0, 2*pi]}
boundary: periodic
values: averages
t_end: 2.0
initial: {u: "a1*sin(x + p1) + a2*sin(2*x + p2) + a3*sin(3*x + p3) + a4*sin(4*x + p4)"}
sample:
  {a1: [-0.5, 0.5], a2: [-0.5, 0.5], a3: [-0.5, 0.5], a4: [-0.5, 0.5],
   p1: [0, 2*pi], p2: [0, 2*pi], p3: [0, 2*pi], p4: [0, 2*pi]}
schemes:
  lf: {space: upwind, order: 1, time: euler}  # Godunov's scheme
settings: {m: 63}
