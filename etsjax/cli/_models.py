"""`--model` as a method. The text is parsed as a call, and is never run."""

import ast
import inspect
import re
from collections.abc import Sequence
from typing import Any

import etsjax
from etsjax._methods.protocol import Method

_LABEL = re.compile(r"([^()]+)=([^=()]+(?:\(.*)?)", re.DOTALL)
_ETS_NAME = re.compile(r"combined|auto|[amz](?:[am]d|[namz])[namz]")
_HYPHEN = re.compile(r"""('[^']*'|"[^"]*")|(?<=[A-Za-z])-(?=[A-Za-z])""")
_WORDS = {"true": True, "false": False, "none": None}


def methods() -> dict[str, type]:
    """Every public class that meets the method protocol, under its name in lower case."""
    public = [getattr(etsjax, name) for name in etsjax.__all__]
    found = [each for each in public if isinstance(each, type) and isinstance(each, Method)]
    return {each.__name__.lower(): each for each in found}


def parse_models(texts: Sequence[str]) -> Method | dict[str, Method]:
    """Models go by their label, or their method's name, or where two share that, their text."""
    pairs = [m.groups() if (m := _LABEL.fullmatch(text)) else (None, text) for text in texts]
    parsed = [(label, text.strip(), parse_model(text)) for label, text in pairs]
    if len(parsed) == 1 and parsed[0][0] is None:
        return parsed[0][2]
    unlabelled = [method.name for label, _, method in parsed if label is None]
    models: dict[str, Method] = {}
    for label, text, method in parsed:
        name = (label or (method.name if unlabelled.count(method.name) == 1 else text)).strip()
        if name.lower() in map(str.lower, models):
            raise ValueError(f"two models are named {name!r}: label them, as in --model a=auto")
        models[name] = method
    return models


def parse_model(text: str) -> Method:
    try:
        # Hyphens join words, as in seasonal-naive, but stay in numbers and in quotes.
        source = _HYPHEN.sub(lambda match: match[1] or "_", text.strip())
        return _method(ast.parse(source, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(
            f"cannot read the model {text!r}: write a name, or a name with options such as "
            "'AAN(alpha=0.5)', and give --model once for each model"
        ) from None


def _method(node: ast.expr) -> Method:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    if not isinstance(call.func, ast.Name) or not all(each.arg for each in call.keywords):
        raise SyntaxError
    name, known, given = call.func.id.replace("_", "").lower(), methods(), list(call.args)
    if name == "ets" and given and all(isinstance(each, ast.Name) for each in given):
        name, given = "".join(map(ast.unparse, given)).lower(), []  # ETS(M,Ad,M), as it is reported
    if _ETS_NAME.fullmatch(name):
        code = name if name in ("combined", "auto") else name.upper().replace("D", "d")
        name, given = "ets", [ast.Constant(code), *given]
    if name not in known:
        raise ValueError(
            f"unknown model {ast.unparse(call).removesuffix('()')!r}: give combined, auto, an ETS "
            f"code such as MAdM, or one of {', '.join(each.__name__ for each in known.values())}"
        )
    return _build(known[name], given, {str(each.arg): each.value for each in call.keywords})


def _build(kind: type, given: list[ast.expr], named: dict[str, ast.expr]) -> Method:
    signature = inspect.signature(kind)
    try:
        bound = signature.bind(*given, **named)
        for name, node in bound.arguments.items():
            wraps = signature.parameters[name].annotation in (Method, "Method")
            if name == "methods" and isinstance(node, ast.Dict):  # those of `Best`
                pairs = zip(node.keys, node.values, strict=True)
                bound.arguments[name] = {_value(k): _method(v) for k, v in pairs if k}
            else:
                bound.arguments[name] = _method(node) if wraps else _value(node)
        return kind(*bound.args, **bound.kwargs)
    except TypeError as error:
        options = ", ".join(signature.parameters) or "no options"
        raise ValueError(f"{kind.__name__} takes {options}: {error}") from None


def _value(node: ast.expr) -> Any:
    """A number, a word, quoted text, or a list or dict of these."""
    try:
        return ast.literal_eval(_Quoting().visit(node))
    except ValueError:
        raise SyntaxError from None


class _Quoting(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_WORDS.get(node.id.lower(), node.id))
