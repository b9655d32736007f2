"""Equation files and the expression parser."""

import math
import random

import numpy as np
import pytest
import sympy as sp
import yaml
from helpers import FISHER, load_equation

import mfpl
from mfpl.equations import evaluate_expression
from mfpl.equations.expressions import parse_expression

X = sp.Symbol("x")


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["x", "2", "0.5", "pi", "1e-1"])
    a, b = (random_expression(rng, rng.randrange(depth)) for _ in "ab")
    forms = [
        f"{a} + {b}",
        f"{a} - {b}",
        f"{a} * {b}",
        f"{a} / (2 + sin({b}))",
        f"-({a})**2",
        f"max({a}, {b})",
        f"tanh({a})",
        f"(1 + abs({a}))**cos({b})",
    ]
    return rng.choice(forms)


def test_the_parser_agrees_with_python_on_random_expressions():
    rng = random.Random(0)
    for _ in range(300):
        text, x = random_expression(rng, 4), rng.uniform(-2, 2)
        actual = evaluate_expression(
            parse_expression(text.replace("**", "^"), {"x": X}, "key"), lambda _, x=x: x
        )
        assert actual == pytest.approx(eval(text, vars(math) | {"x": x}), rel=1e-10, abs=1e-12), (
            text
        )


def test_random_text_parses_or_gets_a_message():
    rng, outcomes = random.Random(1), set()
    tokens = [
        *"xu()()+-*/^,. 0129e_",
        "d(",
        "sin(",
        "max(",
        "**",
        "1e308",
        "lambda",
        "if",
        "1j",
        "x)",
    ]
    for _ in range(3000):
        try:
            load_equation(
                FISHER
                | {"rhs": {"u": "d(u, x) + " + "".join(rng.choices(tokens, k=rng.randint(1, 7)))}}
            )
            outcomes.add("parsed")
        except mfpl.InputError as error:
            assert "equation.rhs" in str(error)
            outcomes.add("refused")
    assert outcomes == {"parsed", "refused"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rhs": {"u": "mu * d(u, x, 2)"}}, "equation.rhs.u: unknown symbol 'mu'"),
        ({"rhs": {"u": "sine(u) + d(u, x)"}}, "unknown function 'sine'"),
        ({"rhs": {"u": "2u + d(u, x)"}}, "write products with"),
        ({"rhs": {"u": "d(u, x, 5)"}}, "limit of order 4"),
        ({"rhs": {"u": "d(u, x, 0)"}}, "write a derivative as"),
        ({"rhs": {"u": "d(u, t)"}}, "no derivatives in t"),
        ({"rhs": {"u": "9^9^9^9 * d(u, x)"}}, "limit of 32"),
        ({"rhs": {"u": "((u^9)^9)^9 + d(u, x)"}}, "limit of 32"),
        ({"rhs": {"u": "(" * 90 + "d(u, x)" + ")" * 90}}, "nested deeper"),
        ({"rhs": {"u": "-" * 900 + "d(u, x)"}}, "nested deeper"),
        ({"rhs": {"u": "u + " * 900 + "u"}}, "longer than the limit"),
        ({"rhs": {"u": "__import__('os').system('true')"}}, "no meaning"),
        ({"rhs": {"u": "u.real + d(u, x)"}}, "only numbers, names"),
        ({"rhs": {"u": "d(u, x) / 0"}}, "division by zero"),
        ({"rhs": {"u": "u"}}, "no spatial derivative"),
        ({"rhs": {"u": "d(v, x)", "v": "d(u, x)"}}, "equation.initial.v is missing"),
        ({"rhs": {"u": "-nu * d(u, x, 2)"}}, "equation.rhs is ill-posed"),
        ({"rhs": {"u": "d(u, x, 4) + u^2"}}, "equation.rhs is ill-posed"),
        ({"rhs": {"u": "d(v, x)", "v": "-d(u, x)"}, "initial": {"u": "x", "v": "x"}}, "ill-posed"),
        ({"initial": {"u": "log(x - 2)"}}, "equation.initial is not finite"),
        ({"boundry": "periodic"}, "did you mean 'boundary'"),
        ({"boundary": {"x": ["periodic", "neumann"]}}, "periodic at both ends"),
        ({"parameters": {"nu": "0,01", "r": 1}}, "decimal point"),
        ({"parameters": {"nu": 1, "r": 1, "x": 2}}, "already in use"),
        ({"domain": {"x": [1, 0]}}, "from low to high"),
        ({"t_end": None}, "equation.t_end is missing"),
        ({"t_end": True}, "t_end should be a number or a formula"),
        ({"rhs": {}}, "equation.rhs is empty"),
        ({"boundary": {"x": ["neumann"]}}, "one kind, or two"),
        ({"boundary": "neumann", "boundary_values": {"u": 1}}, "for dirichlet ends"),
        ({"boundary_gradient": {"u": 1}}, "for neumann ends"),
        ({"media": {"k": {"cells": [64]}}}, r"equation\.media\.k\.value is missing"),
        ({"media": {"k": np.ones(64)}}, "a file's path"),
        ({"media": {"k": {"cells": [64], "value": 1}}}, "not used"),
        ({"initial": {"u": 0}}, "nothing moves"),
    ],
)
def test_a_bad_equation_names_the_key_and_the_cause(change, message, tmp_path):
    with pytest.raises(mfpl.InputError, match=message):
        mfpl.fit(FISHER | change, 15, folder=tmp_path)


def test_python_keywords_are_ordinary_names():
    equation = load_equation(
        FISHER | {"rhs": {"u": "lambda * d(u, x, 2)"}, "parameters": {"lambda": 3}}
    )
    assert equation.operator == {(2,): np.array([[3.0]])}


def test_structure_is_recognised():
    burgers = load_equation({"rhs": {"u": "-u * d(u, x) + 0.1 * d(u, x, 2)"}})
    assert (burgers.conserved, burgers.operator, burgers.find_mirror_signs(0)) == (
        (True,),
        None,
        (-1,),
    )
    assert load_equation(FISHER).conserved == (False,)
    assert load_equation("advection").find_mirror_signs(0) is None
    assert load_equation("shallow_water_2d").find_mirror_signs(1) == (1, -1, 1)


def test_a_file_as_windows_saves_it_reads_the_same(tmp_path):
    text = (
        yaml.safe_dump(FISHER, sort_keys=False)
        .replace("0.01", "1e-2")
        .replace("periodic", "Periodic")
    )
    (tmp_path / "f.yaml").write_bytes(("\n" + text).replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    actual, clean = load_equation(tmp_path / "f.yaml"), load_equation(FISHER)
    assert (actual.rhs, actual.ends, actual.families) == (clean.rhs, clean.ends, clean.families)


def test_a_derivative_that_swells_is_refused(tmp_path):
    swelling = FISHER | {"rhs": {"u": "d(exp(u / (1 + sin(u)))^log(abs(u)), x, 4)"}}
    with pytest.raises(mfpl.InputError, match=r"equation\.rhs: .* limit of 150 operations"):
        mfpl.fit(swelling, folder=tmp_path)


@pytest.mark.parametrize("fidelity", ["precise", "exact"])
def test_a_wrong_exact_solution_is_refused(fidelity, tmp_path):
    wrong = mfpl.equation("heat") | {"exact": {"u": "exp(-1.1 * b^2 * t) * sin(b*x)"}}
    with pytest.raises(mfpl.InputError, match=r"equation\.exact does not solve"):
        mfpl.fit(wrong, 20, fidelity=fidelity, folder=tmp_path)


def test_an_expression_that_yaml_splits_asks_for_quotes():
    with pytest.raises(mfpl.InputError, match="quotes"):
        mfpl.equation(yaml.safe_load("rhs: {u: d(u, x, 2)}"))


def test_without_a_domain_the_derivatives_name_the_axes():
    assert list(load_equation({"rhs": {"u": "d(u, x) + d(u, y, 2)"}}).domain) == ["x", "y"]


def test_boundary_values_hold_for_the_whole_time_and_for_both_families():
    rod = {"rhs": {"u": "d(u, x, 2)"}, "domain": {"x": [0, 1]}, "boundary": "dirichlet", "t_end": 4}
    rod |= {"initial": {"u": 0}, "boundary_values": {"u": "where(t < 2, 0, 1)"}}
    with pytest.raises(mfpl.InputError, match="one value for all times"):
        load_equation(rod | {"values": "averages"})
    first, second = load_equation(rod | {"unseen": {"initial": {"u": "x"}}}).families.values()
    assert first.boundary_values == second.boundary_values
