"""Conservation laws with shocks: a learned limiter that keeps states admissible."""
