import ast
import graphlib
import pydoc
import subprocess
import sys
from pathlib import Path

import patchjit as pj

PACKAGE = Path(pj.__file__).parent


def imports_of_models():
    """Every import counts, also one inside a function or under TYPE_CHECKING."""
    imports = {}
    for path in (PACKAGE / "models").rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        nodes = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
        ours = [node for node in nodes if node.module.startswith("patchjit")]
        imports[name] = {node.module for node in ours}
        imports[name] |= {f"{node.module}.{alias.name}" for node in ours for alias in node.names}
    return imports


def test_models_import_only_lower_layers_and_form_no_cycle():
    ordered = graphlib.TopologicalSorter(imports_of_models()).static_order()
    layers = {name.split(".")[1] for name in ordered}
    assert layers <= {"models", "kernel", "structures", "checks", "errors", "progress"}


def test_a_model_needs_no_heavy_library():
    code = "import sys, patchjit as pj; pj.MDP.from_arrays([[[1]]], [1], 0.5); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"pandas", "gymnasium", "scipy.sparse", "stormpy"} & set(done.stdout.split())


def test_help_documents_the_builders():
    text = pydoc.plain(pydoc.render_doc(pj.MDP))
    assert "from_arrays(P" in text and "A new model with these changes" in text
