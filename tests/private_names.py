"""Finding the private names of other packages that a package of ours uses."""

import ast
from pathlib import Path


def foreign_private_names(package):
    """For each file, the private names that it imports, or reads without our defining them."""
    folder = Path(package.__file__).parent
    trees = {path.name: ast.parse(path.read_text("utf-8")) for path in folder.glob("*.py")}
    defined = {name: set(_defined(tree)) for name, tree in trees.items()}
    ours = set().union(*(names for file, names in defined.items() if file != "_private.py"))
    return {name: set(_used(tree)) - ours - defined[name] for name, tree in trees.items()}


def _defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def _used(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                names = [name]
            case ast.ImportFrom(module, aliases) if "gemini_quota" not in module:
                names = [*module.split("."), *(alias.name for alias in aliases)]
            case _:
                names = []
        yield from (name for name in names if name.startswith("_") and not name.endswith("__"))
