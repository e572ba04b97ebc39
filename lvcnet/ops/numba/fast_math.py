"""Approximations of log, exp and sin that Numba can vectorize, and a vector tanh.

A call to the C math library processes one value at a time, at about eight times the cost.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from lvcnet.ops.numba.compiling import jit_inline
from lvcnet.ops.numba.simd import clip, splat

_LOG_2 = math.log(2)
_SQRT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))
# Taylor coefficients of 2 atanh(x), exp(x) and sin(2 pi x), in descending order of power.
_ATANH_COEFFICIENTS = tuple(np.float32(2 / power) for power in range(9, 0, -2))
_EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(9, -1, -1))
_SIN_COEFFICIENTS = tuple(
    np.float32((-1) ** (power // 2) * math.tau**power / math.factorial(power))
    for power in range(11, 0, -2)
)
# The minimax fit of tanh(x) = x P(x^2) / Q(x^2) on [-8, 8], in descending order of power.
_TANH_NUMERATOR = 1.52087717e-8, 2.18794326e-5, 3.57068244e-3, 0.134437299, 1.0
_TANH_DENOMINATOR = 8.51371921e-7, 3.40978863e-4, 2.61609678e-2, 0.467770578, 1.0


@njit(forceinline=True, fastmath={"contract"})
def _evaluate_polynomial(coefficients: Any, x: Any) -> Any:
    result = coefficients[0]
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@jit_inline
def fast_log(x: Any) -> Any:
    """Return the natural logarithm of a positive, normal float32."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> 23
    mantissa, one = np.int32(bits - (exponent << 23)).view(np.float32), np.float32(1)
    ratio = (mantissa - one) / (mantissa + one)
    exponent_term = np.float32(np.int32(exponent)) * np.float32(_LOG_2)
    return exponent_term + ratio * _evaluate_polynomial(_ATANH_COEFFICIENTS, ratio * ratio)


@jit_inline
def fast_exp(x: float) -> Any:
    """Return exp of a float64 `x <= 0`, with relative error 1e-11. It saturates at 1e-304."""
    x = x if x > -700 else -700.0
    exponent = np.rint(x * (1 / _LOG_2))
    power_of_two = np.int64((np.int32(exponent) + 1023) << 52).view(np.float64)
    return power_of_two * _evaluate_polynomial(_EXP_COEFFICIENTS, x - exponent * _LOG_2)


@jit_inline
def fast_sin(x: float) -> Any:
    """Return the sine of a float64 as a float32."""
    phase = x * (1 / math.tau)
    phase -= np.rint(phase)
    # Reduce the phase to [-1/4, 1/4] of a period, by symmetry.
    reduced = np.float32(0.5 - phase if phase > 0.25 else -0.5 - phase if phase < -0.25 else phase)
    return reduced * _evaluate_polynomial(_SIN_COEFFICIENTS, reduced * reduced)


@jit_inline
def fast_tanh(x: Any) -> Any:
    """Return tanh of the vector `x`, with absolute error 5e-7."""
    x = clip(x, -8.0, 8.0)
    x_squared = x * x
    numerator, denominator = splat(_TANH_NUMERATOR[0]), splat(_TANH_DENOMINATOR[0])
    for i in range(1, len(_TANH_NUMERATOR)):
        numerator = numerator * x_squared + splat(_TANH_NUMERATOR[i])
        denominator = denominator * x_squared + splat(_TANH_DENOMINATOR[i])
    return x * numerator / denominator
