"""Elementary functions made of arithmetic, comparisons and bit operations, for compiled kernels.

There are no branches, loops or tables, so the same code runs in SIMD lanes and on a GPU. The
bounds in `table` hold whether or not `a * b + c` is fused: wherever a product has to be exact,
its factors are short enough for that. A denormal argument or result may count as zero.

Coefficients are listed from the constant term up, by the width of the float type. Each list is a
Remez fit of the expression above it, weighted by its share in the error of the result.
"""
