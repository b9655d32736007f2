# A long wave runs up a beach, past a bar, and back. Still water is 1 deep, and ends at x = 15.
name: beach
define:
  bed: "max((x - 15) / 8, -1) + 0.15 * exp(-4 * (x - 11)^2)"
  wave: "a * (where(x < x0, bore, 0) + (1 - bore) / cosh((x - x0) / width)^2)"
  depth: "max(wave - bed, 0)"
rhs: {h: "-d(q, x)", q: "-d(q^2 / h + g * h^2 / 2, x) - g * h * d(bed, x)"}
parameters: {g: 9.81}
admissible: ["h >= 0"]
domain: {x: [0, 24]}
boundary: wall
t_end: 7
initial: {h: "depth", q: "depth * sqrt(g) * wave * push"}
sample: {a: [0.05, 0.4], x0: [2, 5], width: [0.5, 1.5], bore: [0, 1], push: [0, 1]}
unseen:
  initial: {h: "max(where(x0 - width < x < x0 + width, 1.2 * a, 0) - bed, 0)", q: "0"}
settings: {m: 191, data: {train: 64, validation: 12, test: 16}}
