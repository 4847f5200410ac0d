"""How the generated code of a linked library finds functions in the other libraries of its process.

`dlsym` does not see a library that was opened with RTLD_LOCAL, as Python and R open their extensions and all that
those depend on. So when it finds nothing, the loaded libraries are asked one by one.
"""

import ctypes
import os

from tilewright.jit.flow import repeat, return_, when
from tilewright.jit.records import Record
from tilewright.jit.routines import quickly_compiled, this_routine
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import c_call
from tilewright.jit.values import BYTE, INDEX, INT, Pointer, Value, Variable, constant, select, stack_array

ANYWHERE, AFTER_THIS_LIBRARY = 0, -1  # the C library's RTLD_DEFAULT and RTLD_NEXT
_PATH_BYTES = 4096
_LOCK = shared_memory("library_search_lock", ctypes.create_string_buffer(64))  # room for any `pthread_mutex_t`


class _Search(Record):
    libraries_to_skip: Value
    path: Pointer


@quickly_compiled
def hold_searches(holds: bool) -> None:
    """A fork must wait for a search, or else the child would find the C library's list of libraries locked for good."""
    c_call("pthread_mutex_lock" if holds else "pthread_mutex_unlock", _LOCK.pointer)


@quickly_compiled
def _copy_path(library: Pointer, size: Value, search: _Search) -> Value:
    """A callback of `dl_iterate_phdr`. It only copies the path, because opening a library here could deadlock."""
    search.libraries_to_skip -= 1
    with when(search.libraries_to_skip >= 0):
        return_(0)
    c_call("strncpy", search.path, library.to(INDEX)[1], _PATH_BYTES)
    return constant(1)


@quickly_compiled
def _lies_in(address: Value, path: Pointer) -> Value:
    facts = stack_array(INDEX, 4)  # a `Dl_info`, which starts with the path
    with when(c_call("dladdr", address, facts, returns=INT) == 0):
        return_(0)
    return (c_call("strcmp", facts[0], path, returns=INT) == 0).convert(INDEX)


@quickly_compiled
def find_function(name: Pointer, where: Value) -> Value:
    """Its address, or 0. The library that has it stays loaded from then on."""
    visible, path = c_call("dlsym", where, name, returns=INDEX), stack_array(BYTE, _PATH_BYTES)
    number, is_in_reach = Variable(0), Variable(where == ANYWHERE)

    def has_another_library() -> Value:
        search = _Search.local(libraries_to_skip=number, path=path)
        hold_searches(True)
        is_copied = c_call("dl_iterate_phdr", _copy_path.pointer(), search, returns=INT) != 0
        hold_searches(False)
        return is_copied

    with repeat(has_another_library):
        with when(is_in_reach):
            with when((library := c_call("dlopen", path, os.RTLD_LAZY | os.RTLD_NOLOAD, returns=INDEX)) != 0):
                found = select(visible != 0, visible, c_call("dlsym", library, name, returns=INDEX))
                with when(_lies_in(found, path) != 0):  # `dlsym` also looks in whatever that library depends on.
                    return_(found)
                c_call("dlclose", library)
        is_in_reach.set(is_in_reach | (_lies_in(this_routine().address, path) != 0))
        number.add(1)
    return visible
