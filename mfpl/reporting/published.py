"""The figures of Petersen and Engsig-Karup (2024), Tables 7, 8 and 9."""

SIZES = {"heat": (20, 40, 80, 160), "advection": (20, 40, 80, 160), "lswe": (10, 20, 40, 80)}
Table = dict[tuple[str, str], tuple[float | None, ...]]

ERRORS: Table = {
    ("heat", "lf"): (3.3e-3, 1.3e-3, 3.4e-4, 8.5e-5),
    ("heat", "mf"): (6.8e-4, 1.2e-4, 3.2e-5, 1.7e-5),
    ("heat", "hf"): (5.7e-4, 4.2e-5, 2.9e-6, 2.6e-7),
    ("advection", "lf"): (1.1, 0.84, 0.56, 0.34),
    ("advection", "lax_wendroff"): (1.2, 0.58, 0.19, 5.3e-2),
    ("advection", "mf"): (None, 0.20, 0.03, 6.4e-3),
    ("advection", "hf"): (0.95, 0.15, 0.012, 8.2e-4),
    ("lswe", "lf"): (1.98, 0.550, 0.145, 0.0371),
    ("lswe", "mf"): (0.00809, 6.17e-4, 4.48e-5, None),
    ("lswe", "hf"): (0.125, 9.79e-3, 6.80e-4, 4.88e-5),
}
FLOPS: Table = {
    ("heat", "lf"): (656, 3040, 20440, 154440),
    ("heat", "mf"): (6024, 28660, 195510, 1488510),
    ("heat", "hf"): (1.11e4, 2.141e5, 5.48e6, 1.61e8),
    ("advection", "lf"): (2132, 6992, 25696, 99528),
    ("advection", "lax_wendroff"): (4238, 13478, 48664, 186702),
    ("advection", "mf"): (None, 94898, 354024, 1382082),
    ("advection", "hf"): (34710, 175536, 1105104, 8160426),
    ("lswe", "lf"): (27360, 91960, 339150, 1269770),
    ("lswe", "mf"): (96768, 325248, 1199520, None),
    ("lswe", "hf"): (33120, 111320, 410550, 1537090),
}
ORDERS: Table = {  # on u1, on u2
    ("heat", "lf"): (1.8, 1.8),
    ("heat", "mf"): (1.9, 2.1),
    ("heat", "hf"): (3.9, 3.9),
    ("advection", "lf"): (0.7, 0.6),
    ("advection", "lax_wendroff"): (1.8, 1.8),
    ("advection", "mf"): (2.6, 2.6),
    ("advection", "hf"): (3.9, 3.8),
    ("lswe", "lf"): (2.1, None),
    ("lswe", "mf"): (4.1, None),
    ("lswe", "hf"): (4.1, None),
}


def get_published_value(table: Table, equation: str, model: str, m: int) -> float | None:
    """Return the entry of `table` for `equation`, `model` and grid size `m`, or None."""
    return dict(zip(SIZES.get(equation, ()), table.get((equation, model), ()), strict=False)).get(m)
