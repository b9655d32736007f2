# The shallow water equations: depth h and discharge q. Two or three random states lie side by side.
name: shallow_water
define:
  x2: "where(gap < 0.2, 0.5 + gap, 2)"
  h0: "exp(where(x < 0.5, h1, where(x < x2, h2, h3))) * (1 + max(a, 0) * sin(k*x + phase))"
  u0: "sqrt(g) * where(x < 0.5, u1, where(x < x2, u2, u3))"
rhs: {h: "-d(q, x)", q: "-d(q^2 / h + g * h^2 / 2, x)"}
parameters: {g: 9.81}
admissible: ["h > 0"]
domain: {x: [0, 1]}
boundary: outflow
t_end: 0.18 / sqrt(g)
initial: {h: "h0", q: "h0 * u0"}
sample:
  {h1: [-1.5, 1], h2: [-1.5, 1], h3: [-1.5, 1], u1: [-0.5, 0.5], u2: [-0.5, 0.5], u3: [-0.5, 0.5],
   gap: [0.03, 0.5], a: [-0.4, 0.2], k: [10, 50], phase: [0, 2*pi]}
settings: {m: 127}
