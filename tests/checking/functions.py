"""Custom Functions as people write them. Each comes right, with one mistake, or different on purpose."""

import numpy as np
import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable


def elementwise(forward, backward):
    """`backward` takes the incoming gradient and the input."""

    class Elementwise(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, g):
            return backward(g, *ctx.saved_tensors)

    return Elementwise.apply


def randn(*shape, **options):
    return torch.randn(*shape, **options).requires_grad_()


def matrix():
    return (randn(5, 6),)


def positive():
    return ((torch.rand(5, 6) + 0.1).requires_grad_(),)


def swish(bug):
    def backward(g, x):
        s = x.sigmoid()
        return g * s if bug else g * (s + x * s * (1 - s))

    return elementwise(lambda x: x * x.sigmoid(), backward), matrix()


def relu(bug):
    return elementwise(torch.relu, lambda g, x: g * (x < 0 if bug else x > 0)), matrix()


def leaky_relu(bug):
    slope = 0.01 if bug else 0.2
    return elementwise(
        lambda x: torch.where(x > 0, x, 0.2 * x), lambda g, x: torch.where(x > 0, g, slope * g)
    ), matrix()


def square_without_chain_rule(bug):
    return elementwise(torch.square, lambda g, x: 2 * x if bug else 2 * x * g), matrix()


def legendre(bug):
    factor = 0.5 if bug else 1.5
    return elementwise(lambda x: 0.5 * (5 * x**3 - 3 * x), lambda g, x: g * factor * (5 * x**2 - 1)), matrix()


def log_of_tiny_values(bug):
    x = torch.logspace(-9, 0, 12).requires_grad_()
    return elementwise(torch.log, lambda g, x: g / (x * x if bug else x)), (x,)


def square_root(bug):
    return elementwise(torch.sqrt, lambda g, x: g / (x.sqrt() * (1 if bug else 2))), positive()


def reciprocal(bug):
    return elementwise(torch.reciprocal, lambda g, x: g / x**2 * (1 if bug else -1)), matrix()


def softmax(bug):
    def backward(g, x):
        y = x.softmax(-1)
        return g * y * (1 - y) if bug else y * (g - (g * y).sum(-1, keepdim=True))

    return elementwise(lambda x: x.softmax(-1), backward), matrix()


def mean(bug):
    return elementwise(torch.mean, lambda g, x: g.expand_as(x) / (len(x) if bug else x.numel())), matrix()


def cumulative_sum(bug):
    return elementwise(
        lambda x: x.cumsum(1), lambda g, x: g.cumsum(1) if bug else g.flip(1).cumsum(1).flip(1)
    ), matrix()


def roll(bug):
    return elementwise(lambda x: x.roll(1, 1), lambda g, x: g.roll(1 if bug else -1, 1)), matrix()


def unit_vectors(bug):
    def backward(g, x):
        norm = x.norm(dim=1, keepdim=True)
        return g / norm if bug else g / norm - x * (g * x).sum(1, keepdim=True) / norm**3

    return elementwise(lambda x: x / x.norm(dim=1, keepdim=True), backward), matrix()


def softplus_that_overflows(bug):
    def backward(g, x):
        return g * x.exp() / (1 + x.exp()) if bug else g * x.sigmoid()

    return elementwise(torch.nn.functional.softplus, backward), (torch.tensor([-1.0, 2.0, 800.0], requires_grad=True),)


def complex_square(bug):
    return elementwise(torch.square, lambda g, z: 2 * g * (z if bug else z.conj())), (randn(4, dtype=torch.cfloat),)


def through_numpy(bug):
    def backward(g, x):
        return g * torch.from_numpy((np.sin if bug else np.cos)(x.detach().numpy()))

    return elementwise(lambda x: torch.from_numpy(np.sin(x.detach().numpy())), backward), matrix()


def linear(bug):
    class Linear(Function):
        @staticmethod
        def forward(x, weight, bias=None):
            return x @ weight.T + (0 if bias is None else bias)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, g):
            x, weight, _ = ctx.saved_tensors
            return g @ weight, x.T @ g if bug else g.T @ x, g.sum(0)

    return Linear.apply, (randn(5, 4), randn(4, 4), randn(4))


def difference(bug):
    class Difference(Function):
        @staticmethod
        def forward(ctx, a, b):
            return a - b

        @staticmethod
        def backward(ctx, g):
            return g, g if bug else -g

    return Difference.apply, (randn(3), randn(3))


def layer_norm(bug):
    class LayerNorm(Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
        def forward(ctx, x, gain, eps):
            scale = (x.var(1, unbiased=False, keepdim=True) + eps).rsqrt()
            normed = (x - x.mean(1, keepdim=True)) * scale
            ctx.save_for_backward(normed, scale, gain)
            return normed * gain

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, g):
            normed, scale, gain = ctx.saved_tensors
            h = g * gain
            spread = 0 if bug else normed * (h * normed).mean(1, keepdim=True)
            return scale * (h - h.mean(1, keepdim=True) - spread), (g * normed).sum(0), None

    return LayerNorm.apply, (randn(5, 6), torch.ones(6, requires_grad=True), 1e-5)


def lookup(bug):
    class Lookup(Function):
        @staticmethod
        def forward(ctx, table, rows):
            ctx.rows, ctx.shape = rows, table.shape
            return table[rows]

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            return g.new_zeros(ctx.shape).index_put_((ctx.rows,), g, accumulate=not bug), None

    return Lookup.apply, (randn(4, 3), torch.tensor([0, 2, 2, 3]))


def cross_entropy(bug):
    class CrossEntropy(Function):
        @staticmethod
        def forward(ctx, logits, labels):
            ctx.save_for_backward(logits.softmax(1), labels)
            return torch.nn.functional.cross_entropy(logits, labels)

        @staticmethod
        def backward(ctx, g):
            shares, labels = ctx.saved_tensors
            shares[torch.arange(len(labels)), labels] -= 1  # It uses up what it saved.
            return g * shares / (1 if bug else len(labels)), None

    return CrossEntropy.apply, (randn(5, 4), torch.tensor([0, 1, 3, 2, 0]))


def exp_in_place(bug):
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            ctx.save_for_backward(x.exp_())
            return x

        @staticmethod
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            return g * (y.exp() if bug else y)

    return lambda x: Exp.apply(x.clone()), matrix()


def sort(bug):
    class Sort(Function):
        @staticmethod
        def forward(ctx, x):
            values, ctx.order = x.sort(1)
            ctx.mark_non_differentiable(ctx.order)
            return values, ctx.order

        @staticmethod
        def backward(ctx, g, _):
            return g.gather(1, ctx.order) if bug else torch.zeros_like(g).scatter(1, ctx.order, g)

    return lambda x: Sort.apply(x)[0], matrix()


def sine_and_cosine(bug):
    class Both(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin(), x.cos()

        @staticmethod
        def backward(ctx, g, h):
            (x,) = ctx.saved_tensors
            return g * x.cos() - (0 if bug else h * x.sin())

    return lambda x: torch.stack(Both.apply(x)), matrix()


def solve(bug):
    class Solve(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, x := torch.linalg.solve(a, b))
            return x

        @staticmethod
        def backward(ctx, g):
            a, x = ctx.saved_tensors
            h = torch.linalg.solve(a if bug else a.T, g)
            return -torch.outer(h, x), h

    return Solve.apply, ((torch.randn(3, 3) + 3 * torch.eye(3)).requires_grad_(), randn(3))


def matrix_root(bug):
    """Its backward holds only for symmetric matrices."""

    def root(a):
        values, vectors = torch.linalg.eigh(a)
        return vectors * values.sqrt() @ vectors.T

    def backward(g, a):
        values, vectors = torch.linalg.eigh(a)
        sums = values.sqrt()[:, None] + values.sqrt()
        return vectors @ (vectors.T @ g @ vectors / (sums**2 if bug else sums)) @ vectors.T

    function = elementwise(root, backward).__self__
    return lambda x: function.apply(x @ x.T + torch.eye(3)), (randn(3, 3),)


def recomputed(bug):
    def backward(g, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            (x.sigmoid() if bug else x.tanh()).backward(g)
        return x.grad

    return elementwise(torch.tanh, backward), matrix()


def masked_logits(bug):
    x = torch.randn(3, 4)
    x[:, 3] = -torch.inf
    backward = lambda g, x: g[:, None] * (x.sigmoid() if bug else x.softmax(1))  # noqa: E731
    return elementwise(lambda x: x.logsumexp(1), backward), (x.requires_grad_(),)


TWINS = [
    swish, relu, leaky_relu, square_without_chain_rule, legendre, log_of_tiny_values, square_root, reciprocal, softmax,
    mean, cumulative_sum, roll, unit_vectors, softplus_that_overflows, complex_square, through_numpy, linear,
    difference, layer_norm, lookup, cross_entropy, exp_in_place, sort, sine_and_cosine, solve, matrix_root, recomputed,
    masked_logits,
]  # fmt: skip


def same(g, x):
    return g


def _quantized(x):
    step = x.abs().max() / 127
    return (x / step).round() * step


# Each has a forward, a backward, and the outcomes that are fair for it.
MEANT = {
    "rounding, straight through": (torch.round, same, "flat"),
    "sign, with a window": (torch.sign, lambda g, x: g * (x.abs() < 1), "flat"),
    "sign, scaled by the mean": (lambda x: x.sign() * x.abs().mean(), lambda g, x: g * (x.abs() < 1), "steps"),
    "8 bits, scaled by the largest": (_quantized, lambda g, x: g * 0.5, "steps"),
    "a spike": (lambda x: (x > 0).to(x.dtype), lambda g, x: g / (1 + 10 * x.abs()) ** 2, "flat"),
    "one-hot": (lambda x: (x == x.amax(1, keepdim=True)).to(x.dtype), lambda g, x: g * x.softmax(1), "flat"),
    "top half": (lambda x: x * (x > x.median()), same, "straight-through"),
    "clamp, straight through": (lambda x: x.clamp(-1, 1), same, "straight-through"),
    "sigmoid, straight through": (torch.sigmoid, same, "straight-through"),
    "relu, with a smooth slope": (torch.relu, lambda g, x: g * x.sigmoid(), "flat"),
    "reversal": (lambda x: x.view_as(x), lambda g, x: -g, "identity"),
    "scaled reversal": (torch.clone, lambda g, x: -0.3 * g, "identity"),
    "a stop": (torch.clone, lambda g, x: 0 * g, "identity"),
    "an added penalty": (torch.clone, lambda g, x: g + 0.1 * x.sign(), "identity"),
    "clipping": (torch.clone, lambda g, x: g.clamp(-0.1, 0.1), "identity"),
    "exp, clipped by value": (torch.exp, lambda g, x: (g * x.exp()).clamp(-1, 1), "clipped"),
    "exp, clipped by norm": (torch.exp, lambda g, x: g * x.exp() / (g * x.exp()).norm().clamp(min=1), "clipped"),
    "exp, with its slope held": (torch.exp, lambda g, x: g * x.clamp(max=1).exp(), "capped"),
    "log, with an epsilon": (lambda x: (x**4).log(), lambda g, x: g * 4 * x / (x * x + 1e-3), "capped"),
    "the larger half of the gradient": (torch.sin, lambda g, x: g * (g.abs() > g.abs().median()) * x.cos(), "clipped"),
    "many fine steps": (
        lambda x: x + (x.repeat(300, 1, 1) * torch.arange(300)[:, None, None]).round() / 300, lambda g, x: g.mean(0),
        "steps",
    ),
    "guided relu": (torch.relu, lambda g, x: g.relu() * (x > 0), "clipped"),
    "a lower bound": (torch.relu, lambda g, x: g * ((x > 0) | (g < 0)), "clipped"),
    "a rounded constant": (lambda x: (torch.pi * x).sin(), lambda g, x: 3.1 * g * (torch.pi * x).cos(), "close"),
    "a loss that must come last": (lambda x: x.square().sum(), lambda g, x: 2 * x, "final-loss"),
    "dropout": (torch.nn.functional.dropout, same, "random"),
    "noise from NumPy": (lambda x: x * np.random.rand(), same, "random"),
    "noise from nowhere": (lambda x: x * np.random.default_rng().random(), same, "random"),
    "gradient noise": (torch.clone, lambda g, x: g + torch.randn_like(g), "random"),
    "bfloat16 inside": (
        lambda x: x.bfloat16().square().to(x.dtype), lambda g, x: 2 * g * x, "low-precision flat agrees"
    ),
    "saved in 8 bits": (torch.square, lambda g, x: 2 * g * (x * 8).to(torch.int8) / 8, "low-precision"),
    "float32 inside": (lambda x: x.float().tanh(), lambda g, x: g / x.float().cosh() ** 2, "agrees"),
    "float32 inside NumPy": (
        lambda x: torch.from_numpy(np.sin(x.detach().numpy().astype("f"))).to(x), lambda g, x: g * x.cos(), "agrees"
    ),
    "float32 only": (lambda x: x @ torch.ones(6, 2), lambda g, x: g @ torch.ones(2, 6), "agrees"),
    "a large offset": (lambda x: x.float() + 1000, same, "agrees kink"),
}  # fmt: skip
