"""The walls between the packages are the contracts in pyproject.toml. This adds that nothing goes round."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_of_the_library_import_each_other():
    graph = grimp.build_graph("fedelm", cache_dir=None)
    modules = graph.modules
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    assert set(TopologicalSorter(imports).static_order()) == modules
