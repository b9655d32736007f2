"""What the kernels assume of this processor, in bytes."""

from llvmlite.binding import get_host_cpu_features

WIDE = bool(get_host_cpu_features().get("avx512f"))  # such cores have larger caches too
VECTOR, CACHE_LINE = 64 if WIDE else 32, 64
FIRST_LEVEL, SECOND_LEVEL = 44_800 if WIDE else 30_400, 320_000  # the caches' usable parts
