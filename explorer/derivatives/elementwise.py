"""Operations on each element by itself. An input that was broadcast gets the sum over its copies."""

from explorer.derivatives.rule import PAIR, Formulas, Settings, Table

_FLAT = "It is flat wherever it has a derivative, so no gradient gets through."


def _unary(forward: str, step: str, words: str = "", **numbers: float) -> Formulas:
    return Formulas(forward, (step,), numbers=numbers, words=words)


def _division(settings: Settings) -> Formulas:
    if settings["rounding_mode"] is None:
        return _DIVISION
    rounded = "floor" if settings["rounding_mode"] == "floor" else "trunc"
    return Formulas(f"{rounded}(a / b)", ("0", "0"), PAIR, words=_FLAT)


def _power(settings: Settings) -> Formulas:
    return _unary("x ** p", "g * p * x ** (p - 1)" if settings["exponent"] else "0", p=settings["exponent"])


def _exponential(settings: Settings) -> Formulas:
    step = "g * y * ln(c)" if settings["self"] else "0 if x >= 0 else g * y * ln(c)"
    return Formulas("c ** x", (step,), {"x": "exponent"}, numbers={"c": settings["self"]})


def _clamp(low: float | None, high: float | None, settings: Settings) -> Formulas:
    above, below = ("x > low", "x < high") if settings.get("stops_at_bounds") else ("x >= low", "x <= high")
    bounds = {name: bound for name, bound in (("low", low), ("high", high)) if bound is not None}
    if high is None:
        return Formulas("max(x, low)", (f"g if {above} else 0",), numbers=bounds)
    if low is None:
        return Formulas("min(x, high)", (f"g if {below} else 0",), numbers=bounds)
    return Formulas("clamp(x, low, high)", (f"g if {above} and {below} else 0",), numbers=bounds)


def _hardtanh(settings: Settings) -> Formulas:
    step = "0 if x <= low or x >= high else g"
    return _unary("clamp(x, low, high)", step, low=settings["min_val"], high=settings["max_val"])


def _gelu(settings: Settings) -> Formulas | str:
    if settings["approximate"] != "none":
        return "{g} is multiplied by the slope of GELU's tanh approximation: near 0 far below zero, near 1 far above."
    return _unary("x * cdf(x)", "g * (cdf(x) + x * pdf(x))", "Φ and φ are the normal distribution and its density.")


def _softplus(settings: Settings) -> Formulas:
    step = "g if beta * x > threshold else g * sigmoid(beta * x)"
    return _unary("softplus(x)", step, beta=settings["beta"], threshold=settings["threshold"])


def _elu(settings: Settings) -> Formulas:
    step = "g * scale if x > 0 else g * (alpha * scale * rate) * exp(rate * x)"
    return _unary("", step, alpha=settings["alpha"], scale=settings["scale"], rate=settings["input_scale"])


def _winner(forward: str, loses: str) -> Formulas:
    steps = (f"0 if a {loses} b else g / 2 if a == b else g", f"0 if b {loses} a else g / 2 if a == b else g")
    return Formulas(forward, steps, PAIR, words="The winner gets {g}. In a tie, each gets half.")


_OF_DERIVATIVE = {"a": "grad_output", "b": "output"}
_DIVISION = Formulas("a / b", ("g / b", "-g * a / b ** 2"), PAIR)

TABLE: Table = {
    "Add0": lambda s: Formulas("a + alpha * b", ("g", "g * alpha"), PAIR, numbers={"alpha": s["alpha"]}),
    "Sub0": lambda s: Formulas("a - alpha * b", ("g", "-g * alpha"), PAIR, numbers={"alpha": s["alpha"]}),
    "Rsub0": lambda s: Formulas("b - alpha * a", ("-g * alpha", "g"), PAIR, numbers={"alpha": s["alpha"]}),
    "Rsub1": lambda s: _unary("", "-g * alpha", "{x} is subtracted from a constant.", alpha=s["alpha"]),
    "Add1 Sub1": _unary("", "g", "A constant shifts {x}, which leaves its gradient as it is."),
    "Mul0": Formulas("a * b", ("g * b", "g * a"), PAIR),
    "Mul1": lambda s: _unary("x * c", "g * c", c=s["other"]),
    "Div0": _DIVISION,
    "Div1": lambda s: _unary("x / c", "g / c", c=s["other"]),
    "Div2": _division,
    "Neg0": _unary("-x", "-g"),
    "Pow0": _power,
    "Pow1": Formulas(
        "a ** b",
        ("0 if b == 0 else g * b * a ** (b - 1)", "0 if a == 0 and b >= 0 else g * y * ln(a)"),
        {"a": "self", "b": "exponent"},
    ),
    "Pow2": _exponential,
    "Sqrt0": _unary("sqrt(x)", "g / (2 * y)", "The slope is infinite where {x} is 0."),
    "Rsqrt0": _unary("1 / sqrt(x)", "-g * y ** 3 / 2"),
    "Reciprocal0": _unary("1 / x", "-g * y ** 2"),
    "Exp0": _unary("exp(x)", "g * y"),
    "Expm10": _unary("exp(x) - 1", "g * (y + 1)"),
    "Log0": _unary("ln(x)", "g / x"),
    "Log1P0": _unary("ln(1 + x)", "g / (1 + x)"),
    "Log20": _unary("log2(x)", "g / (x * ln(2))"),
    "Log100": _unary("log10(x)", "g / (x * ln(10))"),
    "Abs0": _unary("abs(x)", "g * sign(x)"),
    "Sin0": _unary("sin(x)", "g * cos(x)"),
    "Cos0": _unary("cos(x)", "-g * sin(x)"),
    "Tan0": _unary("tan(x)", "g * (1 + y ** 2)"),
    "Asin0": _unary("asin(x)", "g / sqrt(1 - x ** 2)", "The slope is infinite where {x} is ±1."),
    "Acos0": _unary("acos(x)", "-g / sqrt(1 - x ** 2)", "The slope is infinite where {x} is ±1."),
    "Atan0": _unary("atan(x)", "g / (1 + x ** 2)"),
    "Sigmoid0": _unary("sigmoid(x)", "g * y * (1 - y)", "At most a quarter of {g} gets through."),
    "LogSigmoid0": _unary("ln(sigmoid(x))", "g * sigmoid(-x)"),
    "Tanh0": _unary("tanh(x)", "g * (1 - y ** 2)"),
    # With create_graph, these two derivatives are nodes themselves.
    "TanhBackward0": Formulas("a * (1 - b ** 2)", ("g * (1 - b ** 2)", "-g * a * 2 * b"), _OF_DERIVATIVE),
    "SigmoidBackward0": Formulas("a * b * (1 - b)", ("g * b * (1 - b)", "g * a * (1 - 2 * b)"), _OF_DERIVATIVE),
    "Relu0": _unary("max(x, 0)", "0 if y <= 0 else g"),
    "LeakyRelu0": lambda s: _unary("leaky_relu(x)", "g if x > 0 else g * slope", slope=s["negative_slope"]),
    "LeakyRelu1": lambda s: _unary("leaky_relu(x)", "g if y > 0 else g * slope", slope=s["negative_slope"]),
    "Elu0": _elu,
    "Gelu0": _gelu,
    "Silu0": _unary("x * sigmoid(x)", "g * sigmoid(x) * (1 + x * (1 - sigmoid(x)))"),
    "Softplus0": _softplus,
    "Hardtanh0": _hardtanh,
    "Clamp1": lambda s: _clamp(s["min"], s["max"], s),
    "ClampMin0": lambda s: _clamp(s["min"], None, s),
    "ClampMax0": lambda s: _clamp(None, s["max"], s),
    "Clamp0 ClampMin1 ClampMax1": "{g} goes to the input where it was within the bounds, and elsewhere to the bound.",
    "Maximum0": _winner("max(a, b)", "<"),
    "Minimum0": _winner("min(a, b)", ">"),
    "Round0 Round1 Floor0 Ceil0 Trunc0 Sign0": _unary("", "0", _FLAT),
    "Where0": Formulas(
        "a if mask else b",
        ("g if mask else 0", "0 if mask else g"),
        PAIR,
        saved={"mask": "condition"},
        words="The branch that was not chosen still runs its backward, and there 0 · ∞ is NaN.",
    ),
    "MaskedFill0": Formulas("", ("0 if mask else g",), saved={"mask": "mask"}),
    "MaskedFill1": Formulas("b if mask else a", ("0 if mask else g", "g if mask else 0"), PAIR, {"mask": "mask"}),
}
