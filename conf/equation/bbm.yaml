# Benjamin, Bona and Mahony's waves, u_t + u_x + u u_x - u_xxt = 0. Two solitary waves start apart.
name: bbm
rhs: {u: "-d(p, x)"}
elliptic: {p: "p - d(p, x, 2) = u + u^2 / 2"}
domain: {x: [0, 100]}
boundary: periodic
t_end: 30
initial:
  u: "a / cosh(sqrt(a / (3 + a)) * (x - 35) / 2)^2 + b / cosh(sqrt(b / (3 + b)) * (x - 60) / 2)^2"
sample: {a: [1, 4], b: [0.5, 1.5]}
settings: {m: 127, data: {train: 32, validation: 8, test: 16}}
