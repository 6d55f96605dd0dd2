"""The expression compiler's validation, and the kernel's results compared with NumPy."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.expressions import (
    FUNCTIONS,
    MAX_DEPTH,
    MAX_LENGTH,
    Program,
)
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import FIRST_REGISTER_ROW, Feature

AIRCRAFT_COUNT = 70
RELATIVE_TOLERANCE = 1e-5


def simulate_terms(*expressions):
    """Return the features and each expression's values, after three steps of random controls."""
    terms = {
        f"term_{index}": {"weight": 1, "expression": text} for index, text in enumerate(expressions)
    }
    task = TaskOptions(control_mode="all", default_rewards=False, reward=terms)
    core = BuiltinCore(task, scenario("mix"), AIRCRAFT_COUNT, seed=0)
    core.reset()
    for controls in np.random.default_rng(0).uniform(-1, 1, (3, AIRCRAFT_COUNT, 4)):
        core.step(controls.astype(np.float32))
    return core.features, core.features.reward_terms


def evaluate_terms(*expressions):
    """Return the values of `expressions`, with shape (expressions, aircraft)."""
    _, values = simulate_terms(*expressions)
    return values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "is not allowed"),
        ("__import__(radial_m)", "use only features"),
        ("import os", "not valid arithmetic"),
        ("radial_m.real", "use only features"),
        ("np.abs(radial_m)", "use only features"),
        ("abs(radial_m).__class__", "use only features"),
        ("radial_m[0]", "is not allowed"),
        ("(lambda: 1)()", "is not allowed"),
        ("(x for x in radial_m)", "use only features"),
        ("1 if failed else 0", "use only features"),
        ("abs(*radial_m)", "use only features"),
        ("abs(x=radial_m)", "use only features"),
        ("radial_m // 2", "use only features"),
        ("radial_m == 2", "use only features"),
        ("2j", "use only features"),
        ("...", "use only features"),
        ("radial_m ^ 2", r"'\^' is not allowed"),
        ("radial_m # near\n + tilt_deg", "'#' is not allowed"),
        ("radial_m \u2212 1", r"'\\u2212' is not allowed"),
        ("radial_m\0", "is not allowed"),
        ("9 ** 9 ** 9", "a power must be"),
        ("radial_m ** 9", "a power must be"),
        ("radial_m ** -9", "a power must be"),
        ("(radial_m ** 8) ** 8", "a power must be"),
        ("(radial_m ** tilt_deg) ** 0", "a power must be"),
        ("2 ** radial_m", "a power must be"),
        ("1e7", "at most"),
        ("1e999", "at most"),
        ("9" * 399, "at most"),
        ("radial_m / 0.0", "divides by zero"),
        ("0 < radial_m < 1", r"\(a < b\) \* \(b < c\)"),
        ("radial", "did you mean 'radial_m'"),
        ("nan", "no feature 'nan'"),
        ("min(radial_m)", r"write min\(a, b\)"),
        ("", "it is empty"),
        (" \n", "it is empty"),
        ("(" * 199 + "1" + ")" * 198, "not valid arithmetic"),
        ("-" * 399 + "1", "nests more than"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_invalid_expression_error_names_the_cause(text, message):
    with pytest.raises(HoverpilotError, match=message) as raised:
        Program().add_expression(text)
    assert str(raised.value).isascii() and "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("build_expression", "limit"),
    [
        (lambda size: "radial_m".ljust(size), MAX_LENGTH),
        (lambda size: "abs(" * (size - 1) + "radial_m" + ")" * (size - 1), MAX_DEPTH),
    ],
)
def test_length_and_depth_limits_are_inclusive(build_expression, limit):
    assert Program().add_expression(build_expression(limit)) > 0
    with pytest.raises(HoverpilotError, match="split it into terms"):
        Program().add_expression(build_expression(limit + 1))


def test_equivalent_spellings_share_their_operations():
    program = Program()
    assert program.add_expression("soft(radial_m / 2)") == program.add_expression(
        " SOFT( Radial_M\r\n\t/ 2.0 )"
    )
    assert len(program.operations) == 3


def test_comparisons_at_equality_and_operator_precedence():
    expressions = [
        "failed < 0",
        "failed <= 0",
        "failed > 0",
        "failed >= 0",
        "-2 ** 2",
        "8 / 4 / 2 - 3",
    ]
    assert evaluate_terms(*expressions)[:, 0].tolist() == [0, 1, 0, 1, -4, -2]


def test_operations_propagate_nan():
    templates = ["min({}, {})", "max({}, {})", "{} < {}", "{} >= {}", "clip({}, {}, 2)"]
    expressions = [
        template.format(*pair) for template in templates for pair in permutations(["log(-1)", "1"])
    ]
    assert np.isnan(evaluate_terms(*expressions, "clip(1, 0, log(-1))")).all()


TOKENS = [*FUNCTIONS, *"+-*/<>=(),.", "**", "radial_m", "pi", "0", "2", "1e9", "if", "not"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text(max_size=20) | st.lists(st.sampled_from(TOKENS), max_size=12).map(" ".join))
def test_arbitrary_text_is_rejected_or_reads_only_earlier_rows(text):
    program = Program()
    try:
        program.add_expression(text)
    except HoverpilotError as error:
        assert str(error).startswith("Cannot use the expression")
    else:
        for row, (_, left, right, _) in enumerate(program.operations, FIRST_REGISTER_ROW):
            assert 0 <= left < row and 0 <= right < row


NUMPY_REFERENCES = {
    "-({})": np.negative,
    "({}) + ({})": np.add,
    "({}) - ({})": np.subtract,
    "({}) * ({})": np.multiply,
    "({}) / (({}) + 0)": np.divide,
    "({}) < ({})": np.less,
    "({}) <= ({})": np.less_equal,
    "({}) > ({})": np.greater,
    "({}) >= ({})": np.greater_equal,
    **{f"(0 + ({{}})) ** {n}": lambda x, n=n: x ** float(n) for n in (2, 3, -1, 0.5, 8)},
    "abs({})": np.abs,
    "sqrt({})": np.sqrt,
    "soft({})": lambda x: abs(x) / (1 + abs(x)),
    "exp({})": np.exp,
    "log({})": np.log,
    "tanh({})": np.tanh,
    "sin({})": np.sin,
    "cos({})": np.cos,
    "min({}, {})": np.minimum,
    "max({}, {})": np.maximum,
    "clip({}, {}, {})": np.clip,
}
LEAVES = st.sampled_from([*Feature.__members__, "pi"]) | st.integers(-40, 40).map(
    lambda n: str(n / 4)
)


@st.composite
def generate_operand(draw, depth=2):
    """Draw an expression that nests at most `depth` operations."""
    if not depth or draw(st.booleans()):
        return draw(LEAVES)
    template = draw(st.sampled_from(list(NUMPY_REFERENCES)))
    return template.format(
        *(draw(generate_operand(depth - 1)) for _ in range(template.count("{}")))
    )


def test_numpy_references_cover_every_function():
    assert set(FUNCTIONS) <= {template.split("(")[0] for template in NUMPY_REFERENCES}


def test_feature_names_and_constants_evaluate_to_their_values():
    features, terms = simulate_terms(*Feature.__members__, "-1.25", "pi")
    np.testing.assert_array_equal(terms[:-2], list(features.values()))
    np.testing.assert_allclose(terms[-2:, 0], [-1.25, np.pi])


@pytest.mark.parametrize("template", NUMPY_REFERENCES)
@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.tuples(generate_operand(), generate_operand(), generate_operand()))
def test_operation_matches_numpy(template, operands):
    """NumPy receives the kernel's operand values, so rounding errors do not accumulate."""
    operands = operands[: template.count("{}")]
    (actual,) = evaluate_terms(template.format(*operands))
    inputs = evaluate_terms(*operands)
    is_finite = np.isfinite(inputs).all(0)
    with np.errstate(all="ignore"):
        expected = NUMPY_REFERENCES[template](*inputs[:, is_finite]).astype(np.float32)
    np.testing.assert_allclose(actual[is_finite], expected, rtol=RELATIVE_TOLERANCE, atol=1e-30)


def test_boolean_operators_treat_positive_values_as_true():
    expressions = [
        "1 < 2 and 3",
        "1 and 2 and -1",
        "0 or -1",
        "0 or 0 or 0.5",
        "not -1",
        "not 1 < 2",
    ]
    assert evaluate_terms(*expressions)[:, 0].tolist() == [1, 0, 0, 1, 1, 0]
    assert np.isnan(evaluate_terms("0 and log(-1)", "1 or log(-1)", "not log(-1)")).all()
