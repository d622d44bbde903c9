import ast
import gc
import threading

import pytest

from explorer.playground import syntax
from explorer.trace.parsing import syntax_tree

CODE = "\n".join(f"x{number} = [{number} + 1, 2]" for number in range(100))


@pytest.mark.parametrize("parse", [syntax_tree, syntax.parse])
def test_a_parse_survives_another_thread_s_parse_in_the_middle_of_it(parse):
    """The collector is what lets another thread run while a tree is built."""
    other = threading.Thread(target=ast.parse, args=["1"])

    def interrupt(phase, info):
        if other.ident is None:
            other.start()
            other.join()

    gc.collect()
    gc.callbacks.append(interrupt)
    try:
        tree = parse(CODE)
    finally:
        gc.callbacks.remove(interrupt)
    assert ast.unparse(tree) == CODE
