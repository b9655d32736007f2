# Point forces in a solid of two phases, below a free surface. Units are mm, us, g/cm^3 and GPa.
name: elastic
media:
  phase: {cells: [400, 200], value: "where(random_field(3) > 0, 1, 0)"}
define:
  mu: "8 * (1 + 2 * phase)"
  lam: "9 * (1 + phase)"
  rho: "2.1 + 0.6 * phase"
  sxx: "(lam + 2 * mu) * d(ux, x) + lam * d(uz, z)"
  szz: "lam * d(ux, x) + (lam + 2 * mu) * d(uz, z)"
  sxz: "mu * (d(ux, z) + d(uz, x))"
rhs:
  ux: vx
  uz: vz
  vx: "(d(sxx, x) + d(sxz, z) + fx) / rho"
  vz: "(d(sxz, x) + d(szz, z) + fz) / rho"
sources: [fx, fz]
max_frequency: 0.05
domain: {x: [0, 400], z: [0, 200]}
boundary: {x: absorbing, z: [free, absorbing]}
t_end: 260
