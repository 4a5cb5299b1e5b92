"""Outside ray_patches.py, the package uses only Ray's public API."""

import ast
import inspect
import re
from collections import namedtuple
from pathlib import Path
from pkgutil import resolve_name

import pytest
import ray
from helpers import ROOT

SITE_PACKAGES = Path(ray.__file__).parents[1]
# Many of Ray's internal modules have no underscore. Add one here only if Ray's reference lists it.
PUBLIC_MODULES = {
    *("ray", "ray.data", "ray.exceptions"),
    *("ray.serve", "ray.serve.config", "ray.serve.deployment"),
    *("ray.train", "ray.train.backend", "ray.train.torch"),
    *("ray.tune", "ray.tune.schedulers", "ray.tune.search"),
    *("ray.util", "ray.util.placement_group", "ray.util.scheduling_strategies"),
}
NOT_RAYS = {*dir(namedtuple("Empty", ())), "_exit"}  # Public in Python, despite the underscore.
PATCHERS = {"setattr", "patch.object", "mock.patch.object"}


def is_private(name):
    return name.startswith("__ray_") or (name.startswith("_") and not name.endswith("__"))


def is_internal(dotted_name):
    parts = dotted_name.split(".")
    for length in range(1, len(parts) + 1):
        path = SITE_PACKAGES.joinpath(*parts[:length])
        names = {entry.stem for entry in path.parent.glob("*")}  # Some disks ignore case.
        if path.name in names and ".".join(parts[:length]) not in PUBLIC_MODULES:
            return True
    return any(map(is_private, parts))


def nodes_that_run(node):
    yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from nodes_that_run(child)


def ray_imports(nodes):
    """Yields the name that each import of Ray binds, what that stands for, and what is imported."""
    for node in nodes:
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (imported := prefix + alias.name).split(".")[0] != "ray":
                continue
            if prefix or alias.asname:
                yield alias.asname or alias.name, imported, imported
            else:
                yield "ray", "ray", imported


def defined_in(nodes):
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            yield from [node.attr] * isinstance(node.ctx, ast.Store)


def private_members(ray_class):
    """The private methods and attributes of a class of Ray's, with those that it inherits."""
    bases = [base for base in ray_class.__mro__ if base.__module__.startswith("ray.")]
    methods = [member for base in bases for member in vars(base).values()]
    used = [
        n for m in methods if inspect.isfunction(m) for n in inspect.unwrap(m).__code__.co_names
    ]
    return set(filter(is_private, [*dir(ray_class), *used]))


def uses_of_internals(source, handles_ray_objects=True):
    """Names what this source uses of Ray's internals.

    In a file that `handles_ray_objects`, any private attribute that the file does not define
    itself counts as Ray's.
    """
    nodes = list(nodes_that_run(ast.parse(source)))
    imports = list(ray_imports(nodes))
    meanings = {name: meaning for name, meaning, _ in imports}
    own = {*defined_in(nodes), *NOT_RAYS}

    def in_ray(node):
        first, dot, rest = ast.unparse(node).partition(".")
        is_a_name = re.fullmatch(r"[\w.]*", rest)
        return meanings[first] + dot + rest if first in meanings and is_a_name else ""

    def is_foreign(name):
        return handles_ray_objects and is_private(name) and name not in own

    found = {imported for _, _, imported in imports if is_internal(imported)}
    for node in nodes:
        match node:
            case ast.Attribute() if name := in_ray(node):
                if is_internal(name) or not isinstance(node.ctx, ast.Load):
                    found.add(name)
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)) if is_foreign(name):
                found.add(name)
            case ast.Constant(value=str(text)):
                if re.fullmatch(r"ray\.[\w.]*|.*__internal_.*", text) or (
                    text.isidentifier() and is_foreign(text)
                ):
                    found.add(text)
            case ast.Call(args=[target, *_]) if ast.unparse(node.func) in PATCHERS:
                found.update(filter(None, [in_ray(target)]))
            case ast.ClassDef():
                for base in filter(None, map(in_ray, node.bases)):
                    found |= private_members(resolve_name(base)) & {*defined_in(ast.walk(node))}
    return found


def test_only_ray_patches_uses_rays_internals():
    found = {
        str(file.relative_to(ROOT)): uses
        for file in (ROOT / "ad_ray").rglob("*.py")
        if (uses := uses_of_internals(file.read_text(), "distributed" in file.parent.parts[-2:]))
    }
    assert found.pop("ad_ray/distributed/ray_patches.py")
    assert found == {}


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("import ray._private.node", "ray._private.node"),
        ("from ray.serve._private import replica", "ray.serve._private.replica"),
        ("from ray.experimental import internal_kv", "ray.experimental.internal_kv"),
        ("from ray.serve import _run", "ray.serve._run"),
        ("def late():\n import ray as r\n r.util.client.ray", "ray.util.client"),
        ("import ray\nray.init(_temp_dir='/tmp')", "_temp_dir"),
        ("import ray\nray.shutdown = print", "ray.shutdown"),
        ("from ray import serve\npatch.object(serve, 'run')", "ray.serve"),
        ("patch('ray._private.node.Node')", "ray._private.node.Node"),
        ("import_module(f'ray.serve.{name}')", "ray.serve."),
        ("client._controller", "_controller"),
        ("getattr(client, '_controller')", "_controller"),
        ("actor.__ray_call__.remote(print)", "__ray_call__"),
        ("{'node:__internal_head__': 1}", "node:__internal_head__"),
        ("class Ours(Theirs):\n def first(self): return self._brackets[0]", "_brackets"),
        (
            "from ray import tune\nclass Ours(tune.Trainable):\n def _close_logfiles(self): pass",
            "_close_logfiles",
        ),
    ],
)
def test_each_kind_of_use_is_found(source, use):
    assert use in uses_of_internals(source)
