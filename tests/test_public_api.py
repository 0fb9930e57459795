"""The public API, pinned. After adding to it, run this module to rewrite the list; never remove a line."""

import dataclasses
import inspect
import pkgutil
from importlib import import_module
from types import ModuleType

import typer

import mmasim
from mmasim.cli import application
from tests.support import DATA, ROOT

PINNED = DATA / "public-api.txt"
MANUAL = " ".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
# Helpers whose names the manual happens to use for something else.
INTERNAL = {"arrange", "gather", "of", "part", "raw", "word", "chip", "product", "pattern"}
INTERNAL_OF = {"Schedule": {"accumulator", "check", "out", "seed"}, "WmmaGemm": {"out"}, "Field": {"pack", "unpack"}}
# Families whose instructions have more than `Multiply` does.
FAMILIES = {
    "mma": ("mma.m16n8k16.row.col.f32.f16.f16.f32", "sm_90a"),
    "wgmma": ("wgmma.mma_async.m64n8k16.f32.f16.f16", "sm_90a"),
    "tcgen05.mma": ("tcgen05.mma.cta_group::1.kind::f16:SS:0x08200490", "sm_100a"),
}


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def members(name, kind):
    """Those that the manual mentions, and calls."""
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    internal = INTERNAL | INTERNAL_OF.get(kind.__name__, set())
    for member in sorted({*dir(kind), *fields} - set(dir(Exception)) - set(dir(tuple)) - internal):
        if member == "__call__" or (member[0] != "_" and any(mark + member in MANUAL for mark in ".`")):
            value = getattr(kind, member, None)
            yield f"{name}.{member}" + (parameters(value) if inspect.isroutine(value) and callable(value) else "")


def python_api(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path + (parameters(value) if inspect.isfunction(value) else "")
        if isinstance(value, ModuleType):
            yield from python_api(value)
        elif inspect.isclass(value):
            yield from members(path, value)


def command_line(command, path):
    for each in command.params:
        yield from (f"{path} {flag if flag[0] == '-' else flag.upper()}" for flag in each.opts)
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_line(inner, f"{path} {name}")


def api():
    common = set(members("", mmasim.Multiply))
    kinds = {family: type(mmasim.instruction(text, arch=arch)) for family, (text, arch) in FAMILIES.items()}
    extras = (f"<{family}>{line}" for family, kind in kinds.items() for line in set(members("", kind)) - common)
    return sorted({*python_api(mmasim), *extras, *command_line(typer.main.get_command(application()), "mmasim")})


def test_the_api_is_as_pinned():
    assert api() == PINNED.read_text().splitlines()


def test_no_public_function_shares_a_name_with_a_submodule():
    packages = [mmasim, *(getattr(mmasim, name) for name in mmasim.__all__)]
    for package in (each for each in packages if hasattr(each, "__path__")):
        for found in pkgutil.iter_modules(package.__path__):
            if found.name in package.__all__:
                assert getattr(package, found.name) is import_module(f"{package.__name__}.{found.name}")


if __name__ == "__main__":
    PINNED.write_text("\n".join([*api(), ""]))
