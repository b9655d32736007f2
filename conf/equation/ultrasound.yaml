# Pressure waves in water, through a plate of bone with a porous core. Units are mm, us and g/cm^3.
name: ultrasound
media:
  pores: {cells: [384, 320], value: "where(random_field(0.2) > 0, 1, 0)"}
define:
  depth: "abs(z - 14 - 0.004 * (x - 19.2)^2)"
  bone: "where(depth < 3.5, where(depth > 2.3, 1, 1 - pores), 0)"
  rho: "1 + 0.9 * bone"
  c: "1.5 + 1.4 * bone"
rhs: {p: q, q: "rho * c^2 * (d(d(p, x) / rho, x) + d(d(p, z) / rho, z) + s) - 0.05 * bone * q"}
sources: [s]
max_frequency: 0.5
domain: {x: [0, 38.4], z: [0, 32]}
boundary: absorbing
t_end: 40
