"""What holds for every op under PyTorch: saved graphs, options, derivatives and compilation."""

import inspect
import os
import runpy
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest
import torch
import truchet.torch
from torch.autograd import forward_ad
from truchet import ops
from truchet.library import Mask, Softcap, Window
from truchet.ops._arguments import Refused
from truchet.ops._names import give_name, look_up

OPS = [name for name in ops.__all__ if name != "precompile"]
"""That one takes a function, and no tensors."""
PROGRAM = Path(__file__).parents[1] / "Inputs/saved_graphs.py"
SAVED = types.SimpleNamespace(**runpy.run_path(str(PROGRAM)))
CASES = list(SAVED.list_calls())
RETIRED = {"attention_backward", "flash_attn", "flash_attn_backward"}
ONLY_FOR_AUTOGRAD = {"delta_net_backward"}
DIFFERENTIABLE = {"window", "packed", "product", "grouped", "scores", "selection", "loss"}
DIFFERENTIABLE |= {case for case in CASES if case.startswith(("chunk_", "fused_recurrent_"))}
CONSTANT = {"target"}
"""These detach their arguments, since their results are defined to be constants."""
both_modules = pytest.mark.parametrize("module", [ops, truchet.torch], ids=["ops", "torch"])


@pytest.fixture(autouse=True)
def _small_gpu():
    with truchet.emulate(sms=2):
        yield


def run_python(*arguments):
    path = {"PYTHONPATH": str(Path(truchet.__file__).parent.parent)}
    subprocess.run([sys.executable, *arguments], env=os.environ | path, check=True)


def add_up(results):
    results = results if isinstance(results, tuple) else (results,)
    return sum(x.float().nan_to_num(neginf=0).square().sum() for x in results)


def list_floats(tensors):
    return [name for name, x in tensors.items() if x.is_floating_point()]


@pytest.mark.slow
def test_every_op_is_the_same_in_another_process(tmp_path):
    exported, expected = set(), {}
    for case, (op, tensors, options) in SAVED.list_calls().items():
        layer = SAVED.Layer(op, options)
        program = torch.export.export(layer, (tensors,))
        torch.export.save(program, tmp_path / f"{case}.pt2")
        exported |= {str(node.target) for node in program.graph.nodes}
        expected[case] = layer(tensors)
    assert {op for op, *_ in SAVED.list_calls().values()} == set(OPS)
    assert {name for name in torch.ops.truchet if f"truchet.{name}.default" not in exported} == (
        RETIRED | ONLY_FOR_AUTOGRAD
    )
    run_python(PROGRAM, tmp_path)
    torch.testing.assert_close(torch.load(tmp_path / "results.pt"), expected, rtol=0, atol=0)


def test_a_graph_with_an_index_for_its_mask_is_refused():
    q = torch.zeros(1, 8, 1, 64).bfloat16()
    with pytest.raises(RuntimeError, match="export the model again"):
        torch.ops.truchet.flash_attn(q, q, q, None, None, None, 0, False)


@pytest.mark.parametrize("value", [Mask(), Window(), Window(3, 0), Softcap(0.1)], ids=repr)
def test_the_librarys_objects_are_spelled_out(value):
    assert "#" not in give_name(value)
    with look_up(give_name(value)) as found:
        assert found == value


@pytest.mark.parametrize(
    "source",
    [
        "def f(s): return s * {}",
        "def f(s, n={}): return s * n",
        "n = {}\ndef f(s): return s * n",
        "def g(s): return s * {}\ndef f(s): return g(s)",
        "f = (lambda n: lambda s: s * n)({})",
        "import functools\nf = functools.partial(pow, {})",
        "from functools import *\nf = update_wrapper(partial(pow, {}), pow)",
        "n = {}\ndef f(s): return s * globals()['n']",
        "import types\nm = types.ModuleType('m')\nm.n = {}\n"
        "def g(m): return m.n\ndef f(s, m=m): return s * g(m)",
        "class A:\n def __getstate__(self): pass\nf = A()\nf.n = {}",
        "import enum\nclass A(enum.Enum): X = 2; Y = 3\nf = A({})",
        "import functools\n@functools.cache\ndef g(): return {}\ndef f(s): return s * g()",
        "import numpy\nn = numpy.full(2000, 1.0)\nn[999] = {}\ndef f(s): return s * n[999]",
        "import types\nm = types.ModuleType('m')\nm.n = {}\ndef f(s): return s * m.n",
        "class A: n = {}\nclass B(A): pass\nf = B()",
        "class A: pass\nf = A()\nf.n = {}",
        "class A: __slots__ = 'n',\nf = A()\nf.n = {}",
        "class A:\n @property\n def n(self): return {}\nf = A()",
        "class A:\n def g(self, s): return s * self.n\na = A()\na.n = {}\nf = a.g",
        "import truchet as tr\nn = [tr.f16, tr.bf16][{} - 2]\ndef f(s): return s.to(n)",
    ],
)
def test_a_name_follows_the_content(source):
    def name(number):
        scope = {"__name__": "model"}
        exec(source.format(number), scope)
        return give_name(scope["f"])

    assert name(2) == name(2) != name(3)


def test_a_name_follows_what_a_function_will_import(tmp_path, monkeypatch):
    (tmp_path / "scaling").mkdir()
    (tmp_path / "scaling/factors.py").write_text("FACTOR = 2")
    monkeypatch.syspath_prepend(tmp_path)
    scope = {"__name__": "scaling.model", "__package__": "scaling"}
    exec("def f(s):\n from .factors import FACTOR\n return s * FACTOR", scope)
    before = give_name(scope["f"])
    assert scope["f"](1) == 2
    assert give_name(scope["f"]) == before
    sys.modules["scaling.factors"].FACTOR = 3
    assert give_name(scope["f"]) != before


def test_an_attribute_is_no_global():
    scope = {"__name__": "model", "step": 1}
    exec("def f(s): return s.step", scope)
    before = give_name(scope["f"])
    scope["step"] = 2
    assert give_name(scope["f"]) == before


@pytest.mark.slow
def test_compiled_code_follows_the_content():
    class Scaling:
        factor = 2.0

        def __call__(self, s, *place):
            return s * self.factor

    def record(graph, inputs):
        (call,) = (node for node in graph.graph.nodes if "truchet" in str(node.target))
        names.append(call.kwargs["score"])
        return graph

    def check(score, compilations):
        attend(q, q, q, score=score)
        assert len(names) == compilations and names[-1] == give_name(score)

    torch.compiler.reset()
    names, q = [], torch.zeros(1, 8, 1, 64, device="meta").half()
    attend = torch.compile(ops.flash_attn_func, fullgraph=True, backend=record)
    check(SAVED.make_scaling(2.0), 1)
    check(SAVED.make_scaling(2.0), 1)
    check(SAVED.make_scaling(3.0), 2)
    check(Scaling(), 3)
    Scaling.factor = 3.0
    check(Scaling(), 4)


def test_a_changed_object_loses_its_name():
    factors = [2.0, threading.Lock()]
    name = give_name(lambda s: s * factors[0])
    factors[0] = 3.0
    with pytest.raises(LookupError, match="has changed since"), look_up(name):
        pass


@pytest.mark.parametrize("op", OPS)
def test_every_option_is_named(op):
    signature = inspect.signature(getattr(ops, op))
    assert signature == inspect.signature(getattr(truchet.torch, op))
    assert not any(
        p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in signature.parameters.values()
    )


@both_modules
@pytest.mark.parametrize("case", CASES)
def test_a_refused_option_must_be_off(module, case):
    op, tensors, options = SAVED.list_calls()[case]
    function, tensors = getattr(module, op), {name: x.to("meta") for name, x in tensors.items()}
    parameters = inspect.signature(function).parameters.values()
    refused = {p.name: p.default for p in parameters if p.annotation is Refused}
    function(**tensors, **options, **refused)
    for name in refused:
        with pytest.raises(ValueError, match=f"'{name}' is not supported"):
            function(**tensors, **options, **{name: 2})
    with pytest.raises(TypeError, match="has no argument 'casual'"):
        function(**tensors, **options, casual=True)


@both_modules
@pytest.mark.parametrize("case", [case for case in CASES if case not in CONSTANT])
def test_a_tangent_is_refused(module, case):
    op, tensors, options = SAVED.list_calls()[case]
    for name in set(list_floats(tensors)) - {"target"}:

        def run(x, name=name):
            return getattr(module, op)(**tensors | {name: x}, **options)

        # scaled_mm shares matmul's custom op, and its names for the operands.
        x, message = tensors[name], f"'{name.removeprefix('mat_')}' has a tangent"
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match=message):
            run(forward_ad.make_dual(x, x))
        with pytest.raises(NotImplementedError, match=message):
            torch.func.jvp(run, (x,), (x,))


@both_modules
@pytest.mark.parametrize("case", CASES)
def test_a_gradient_is_given_or_refused(module, case):
    op, tensors, options = SAVED.list_calls()[case]
    for name in set(list_floats(tensors)) - {"target"}:
        # Nothing need run to find out.
        leaves = {key: x.to("meta").requires_grad_(key == name) for key, x in tensors.items()}
        if case in DIFFERENTIABLE:
            add_up(getattr(module, op)(**leaves, **options)).backward()
            assert leaves[name].grad is not None
        elif case in CONSTANT:
            assert not getattr(module, op)(**leaves, **options).requires_grad
        else:
            with pytest.raises(
                (NotImplementedError, TypeError, ValueError), match=r"gradient|backw"
            ):
                add_up(getattr(module, op)(**leaves, **options)).backward()


@pytest.mark.parametrize("case", sorted(DIFFERENTIABLE - {"product", "grouped"}))
def test_a_second_derivative_is_refused(case):
    op, tensors, options = SAVED.list_calls()[case]
    leaves = {name: x.to("meta") for name, x in tensors.items()}
    x = next(iter(leaves.values())).requires_grad_()
    loss = add_up(getattr(ops, op)(**leaves, **options))
    (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(NotImplementedError, match=r"no backward pass|no second derivative"):
        add_up(gradient).backward()


@pytest.mark.slow
def test_a_gated_grouped_product_has_a_second_derivative():
    torch.manual_seed(0)
    inputs = torch.randn(8, 16).half() / 2, torch.randn(2, 16, 16).half() / 2
    ends = torch.tensor([3, 8], dtype=torch.int32)

    def ours(a, b):
        return ops.grouped_mm(a, b, offs=ends, activation="silu", gate="halves")

    def eager(a, b):
        gates, up = torch.cat([a[:3] @ b[0], a[3:] @ b[1]]).chunk(2, -1)
        return torch.nn.functional.silu(gates) * up

    def differentiate_twice(layer, dtype):
        a, b = (x.detach().to(dtype).requires_grad_() for x in inputs)
        (da,) = torch.autograd.grad(layer(a, b).sum(), a, create_graph=True)
        return torch.autograd.grad(da.sum(), b)[0]

    expected = differentiate_twice(eager, torch.float64)
    assert (differentiate_twice(ours, torch.float16) - expected).norm() < 0.005 * expected.norm()


def test_matmul_has_a_second_derivative():
    a, b = (torch.ones(8, 8).bfloat16().requires_grad_() for _ in range(2))
    (da,) = torch.autograd.grad(ops.matmul(a, b).sum(), a, create_graph=True)
    assert (torch.autograd.grad(da.sum(), b)[0] == 8).all()


@both_modules
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("window", "softmax_scale"),
        ("window", "softcap"),
        ("selection", "scale"),
        ("chunk_kda", "scale"),
    ],
)
def test_a_number_has_no_gradient(module, case, name):
    op, tensors, options = SAVED.list_calls()[case]
    with pytest.raises(NotImplementedError, match=f"'{name}' requires a gradient"):
        getattr(module, op)(**tensors, **options | {name: torch.tensor(0.5, requires_grad=True)})


@both_modules
def test_an_append_spoils_a_gradient_that_needs_the_old_cache(module):
    op, tensors, options = SAVED.list_calls()["append"]
    loss = (torch.ones((), requires_grad=True) * tensors["k_cache"]).sum()
    getattr(module, op)(**tensors, **options)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_op_compiles_whole(case):
    op, tensors, options = SAVED.list_calls()[case]
    compiled = torch.compile(getattr(ops, op), fullgraph=True, backend="aot_eager")
    actual = compiled(**tensors, **options), tensors
    _, tensors, _ = SAVED.list_calls()[case]
    expected = getattr(ops, op)(**tensors, **options), tensors
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_pytorch_is_imported_only_by_its_users():
    program = """
import sys, numpy
from truchet import ops
a = numpy.ones((8, 8), "f2")
assert (ops.matmul(a, a) == 8).all() and "torch" not in sys.modules
import torch
q = torch.ones(1, 8, 1, 64).half()
attend = lambda q: ops.flash_attn_func(q, q, q, causal=True)
assert torch.equal(torch.compile(attend, fullgraph=True, backend="aot_eager")(q), q)
"""
    run_python("-c", program)
