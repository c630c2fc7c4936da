import doctest

import jax
import pytest

from etsjax import core

PUBLIC = [getattr(core, name) for name in core.__all__]
FUNCTIONS = [each for each in PUBLIC if callable(each) and not isinstance(each, type)]


@pytest.mark.parametrize("function", [*FUNCTIONS, core.Model, core.Forecast.quantile])
def test_each_public_function_has_its_arguments_and_an_example_that_holds(function):
    names = {name: getattr(core, name) for name in core.__all__} | {"jax": jax, "jnp": jax.numpy}
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, "example", None, None)
    assert "Args:" in function.__doc__
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0
