"""The scalar_pipe family."""

import numpy as np

from support.opcode_cases import on_tensors

rng = np.random.default_rng(0)
a, b = rng.standard_normal((2, 5, 30)).astype(np.float32)
wide = rng.integers(-30000, 30000, (300, 400)).astype(np.int16)
s = np.float32(0.75)

CASES = [
    on_tensors("s_add", [a, b], "", a + b),
    on_tensors("s_sub", [a, b], "", a - b),
    on_tensors("s_mul", [a, b], "", a * b),
    on_tensors("s_div", [a, b], "", a / b),
    on_tensors("s_max", [a, b], "", np.maximum(a, b)),
    on_tensors("s_min", [a, b], "", np.minimum(a, b)),
    on_tensors("s_adds", [a], "{scalar = 0.75}", a + s),
    on_tensors("s_subs", [a], "{scalar = 0.75, reverse}", s - a),
    on_tensors("s_muls", [wide], "{scalar = 3}", wide * 3, tiles={}),
    on_tensors("s_divs", [a], "{scalar = 0.75}", a / s),
    on_tensors("s_maxs", [a], "{scalar = 0.75}", np.maximum(a, s)),
    on_tensors("s_mins", [a], "{scalar = 0.75}", np.minimum(a, s)),
]

whole = a.astype(np.int32)
MISUSES = [
    *(
        (
            on_tensors(f"s_{name}", [a, b[:1]], "", a).text,
            "5x30xf32 and 1x30xf32 must have one shape",
        )
        for name in ("add", "sub", "mul", "max", "min")
    ),
    (on_tensors("s_div", [whole, whole], "", whole).text, "takes f16, bf16, f32, not i32"),
    *(
        (on_tensors(f"s_{name}s", [whole], "{scalar = 0.5}", whole).text, "0.5 is no i32")
        for name in ("add", "sub", "mul", "max", "min")
    ),
    (on_tensors("s_divs", [a], "", a).text, "needs either the attribute 'scalar'"),
]
