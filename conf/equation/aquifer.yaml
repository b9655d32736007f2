# Drawdown around wells in a confined aquifer with log-normal transmissivity. Units are m and days.
name: aquifer
media:
  T: {cells: [128, 128], value: "100 * exp(random_field(100))"}
parameters: {storage: 1.0e-3}
rhs: {h: "(d(T * d(h, x), x) + d(T * d(h, y), y) + s) / storage"}
sources: [s]
domain: {x: [0, 2560], y: [0, 2560]}
boundary: {x: dirichlet, y: neumann}
t_end: 30
