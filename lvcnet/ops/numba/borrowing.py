"""A Numba decorator for the stages of a kernel, which run once for each tile of rows."""

from lvcnet.ops.numba.compiling import cached_njit

# Numba updates an atomic reference count whenever it takes an array from a tuple, which would be a
# sixth of a small model's prediction time. A function with this decorator borrows its arguments
# instead. It and its callees cannot allocate or return an array.
jit_borrowing = cached_njit(error_model="numpy", _nrt=False)
