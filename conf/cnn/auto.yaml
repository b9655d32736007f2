# paper for linear equations with constant coefficients; local for diffusion and waves in a medium;
# limiter for conservation laws that can form shocks; flux for all others
name: auto
