"""A contract for import-linter. Its own kinds name what is forbidden, and so miss a package that nobody thought of."""

import sys

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class Only(Contract):
    """Whatever `source_modules` reach, at any depth, is under one of `allowed_modules`.

    A name covers all that is under it, and `stdlib` is the whole standard library.
    """

    source_modules = fields.ListField(subfield=fields.StringField())
    allowed_modules = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        allowed = {*self.source_modules, *self.allowed_modules}
        if "stdlib" in allowed:
            allowed |= sys.stdlib_module_names
        chains = [[name] for top in self.source_modules for name in (top, *sorted(graph.find_descendants(top)))]
        seen, strays = {chain[0] for chain in chains}, []
        for chain in chains:
            for name in sorted(graph.find_modules_directly_imported_by(chain[-1])):
                if allowed.isdisjoint(_lineage(name)):
                    strays.append([*chain, name])
                elif name not in seen:
                    seen.add(name)
                    chains.append([*chain, name])
            # Python runs each package's __init__.py on the way to a module.
            packages = [package for package in _lineage(chain[-1]) if package not in seen]
            seen.update(packages)
            chains += [[*chain, package] for package in packages]
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for chain in check.metadata["strays"]:
            output.print_error(" -> ".join(chain), bold=False)
        output.new_line()


def _lineage(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]
