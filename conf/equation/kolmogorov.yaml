# Incompressible flow in vorticity form, driven by a shear force of wavenumber 4. It is chaotic.
name: kolmogorov
rhs:
  w: "d(d(psi, x) * w, y) - d(d(psi, y) * w, x) + nu * (d(w, x, 2) + d(w, y, 2))
    - drag * w - 4 * cos(4 * y)"
elliptic: {psi: "d(psi, x, 2) + d(psi, y, 2) = -w"}
parameters: {nu: 0.01, drag: 0.1}
domain: {x: [0, 2*pi], y: [0, 2*pi]}
boundary: periodic
t_end: 4
initial: {w: "6 * random_field(0.3)"}
metric: forecast
settings:
  m: 63
  fidelity: {steps: 2}
  cnn: {kernel: 5}
  training: {unroll: 3, epochs: 3}  # a fit to single steps leaves a bias in the large eddies
  data: {train: 4, validation: 1, test: 2}
