# Waves in a composite of two phases, with a sponge along the edges and a source that moves.
name: rough_wave
media:
  k: {cells: [192, 192], value: "where(random_field(0.015) > 0, 4, 1)"}
parameters: {frequency: 2.0, width: 0.07, margin: 0.15}
define:
  edge: "max(max(abs(x - 0.5), abs(y - 0.5)) - 0.5 + margin, 0) / margin"
  phase: "(pi * (frequency * t - 1.2))^2"
  source: "exp(-((x - x0)^2 + (y - y0)^2) / (2 * width^2)) * (1 - 2 * phase) * exp(-phase)"
rhs:
  u: "v"
  v: "d(k * d(u, x), x) + d(k * d(u, y), y) - 40 * edge^2 * v + source"
domain: {x: [0, 1], y: [0, 1]}
boundary: neumann
t_end: 1.6
initial: {u: 0, v: 0}
sample: {x0: [0.2, 0.8], y0: [0.2, 0.8]}
