"""The cases by name: that of the operator, and after a comma what sets one case of it apart."""

from bench.operators.cases import drop_ins, features, files, layers, linear, matrices, rows, sets

CASES = {
    name: case
    for family in (features, rows, sets, layers, matrices, linear, files)
    for name, case in family.CASES.items()
}
DROP_IN_CALLS = drop_ins.CALLS
