"""Run-time values with Python's operators: numbers, vectors, variables and pointers.

Integers are signed and wrap. Floating-point operations are IEEE's, with no fast-math licence. As in Python, a single
64-bit integer becomes a float64 when it meets one, and `/` gives a float64.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, TypeAlias

from llvmlite import ir

Type: TypeAlias = Any

BIT, BYTE, INT, INDEX = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
_FLOATS = FLOAT16, FLOAT32, FLOAT64
_FLOAT_CLASSES = tuple(map(type, _FLOATS))
ADDRESS, VOID = ir.PointerType(), ir.VoidType()

writing: ContextVar[ir.IRBuilder] = ContextVar("tilewright.builder")
builder = writing.get


def float_type(size: int) -> Type:
    """The floating-point type of `size` bytes."""
    return {2: FLOAT16, 4: FLOAT32, 8: FLOAT64}[size]


def element_of(kind: Type) -> Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _is_float(kind: Type) -> bool:
    return isinstance(element_of(kind), _FLOAT_CLASSES)


@functools.lru_cache(1024)
def _integer(number: int) -> Value:
    """Nearly every instruction has one, and llvmlite is slow to make and to print them."""
    return Value(INDEX(number))


def constant(number: Number, kind: Type = INDEX) -> Value:
    """A Python number as a value of type `kind`, in every lane. A value passes through."""
    if isinstance(number, Value):
        return number
    if kind is INDEX:
        return _integer(int(number))
    if isinstance(kind, ir.VectorType):
        return Value(kind([constant(number, kind.element).ir] * kind.count))
    return Value(kind(float(number) if _is_float(kind) else int(number)))


def coerced(number: Number, kind: Type) -> Value:
    """A number for a place of type `kind`. A condition may stand for an integer, and an integer for a float64."""
    value = constant(number, kind)
    if value.type is kind:
        return value
    if value.type == FLOAT64 and kind == INDEX:
        raise TypeError("a float64 cannot stand for an integer; use `convert`")
    return value.convert(kind) if (value.type, kind) in ((BIT, INDEX), (INDEX, FLOAT64)) else value


def _alike(*numbers: Number) -> list[Any]:
    """LLVM operands of one type: Python numbers take the type of the values beside them."""
    kind = next((number.type for number in numbers if isinstance(number, Value)), INDEX)
    if kind is INDEX and any(isinstance(x, float) or (isinstance(x, Value) and x.type is FLOAT64) for x in numbers):
        kind = FLOAT64
    return [(coerced if kind is FLOAT64 else constant)(number, kind).ir for number in numbers]


def _arithmetic(for_integers: str, for_floats: str = "", reflected: bool = False) -> Callable[[Value, Number], Value]:
    def operate(self: Value, other: Number) -> Value:
        operands = _alike(other, self) if reflected else _alike(self, other)
        if not for_integers and operands[0].type is INDEX:
            operands = [builder().sitofp(operand, FLOAT64) for operand in operands]
        instruction = getattr(builder(), for_floats if _is_float(operands[0].type) else for_integers)
        if isinstance(self.type, ir.VectorType) and self.type.count == 1:
            # NEON would work on a second lane too, whose junk may raise a flag.
            result = instruction(*(builder().extract_element(operand, INT(0)) for operand in operands))
            return Value(builder().insert_element(self.type(None), result, INT(0)))
        return Value(instruction(*operands))

    return operate


def _comparison(symbol: str) -> Callable[[Value, Number], Value]:
    def compare(self: Value, other: Number) -> Value:
        operands = _alike(self, other)
        if not _is_float(operands[0].type):
            return Value(builder().icmp_signed(symbol, *operands))
        instruction = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        return Value(instruction(symbol, *operands))

    return compare


class Value:
    """A number, or a vector of numbers, that is known only when the generated code runs."""

    def __init__(self, value: Any) -> None:
        self._ir = value
        self.type: Type = value.type

    @property
    def ir(self) -> Any:
        return self._ir

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")  # for counts, which are never negative
    __rfloordiv__ = _arithmetic("udiv", reflected=True)
    __and__ = __rand__ = _arithmetic("and_")
    __or__ = __ror__ = _arithmetic("or_")
    __xor__, __rlshift__ = _arithmetic("xor"), _arithmetic("shl", reflected=True)
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.ir)) if _is_float(self.type) else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return intrinsic("fabs", self.type, [self.type], self) if _is_float(self.type) else maximum(self, -self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a run-time value cannot steer Python's `if`; use `with when(...)`")

    def convert(self, kind: Type) -> Value:
        """The same number in another type."""
        source, target = element_of(self.type), element_of(kind)
        if _is_float(source) and _is_float(target):
            instruction = "fpext" if _FLOATS.index(target) > _FLOATS.index(source) else "fptrunc"
        elif _is_float(source) or _is_float(target):
            instruction = "fptosi" if _is_float(source) else "uitofp" if source == BIT else "sitofp"
        else:
            instruction = "trunc" if source.width > target.width else "zext" if source == BIT else "sext"
        return Value(getattr(builder(), instruction)(self.ir, kind))

    def reinterpret(self, kind: Type) -> Value:
        """The same bits as another type."""
        return Value(builder().bitcast(self.ir, kind))


Number: TypeAlias = Value | int | float


class Variable(Value):
    """A value that loops and branches may replace. Each use reads what it holds at that point."""

    def __init__(self, first: Number) -> None:
        self.type = constant(first).type
        self._slot = stack_array(self.type, 1)
        self.set(first)

    @property
    def ir(self) -> Any:
        return self._slot[0].ir

    def set(self, value: Number) -> None:
        self._slot[0] = value

    def add(self, value: Number) -> None:
        self.set(self + value)

    def add_product(self, left: Value, right: Value) -> None:
        self.set(fused(left, right, self))


class Pointer:
    """An address, and the type of the elements there. Offsets count elements; nothing need be aligned."""

    def __init__(self, address: Any, element: Type = BYTE) -> None:
        self.ir, self.element = address, element

    @staticmethod
    def at(address: Number) -> Pointer:
        return Pointer(builder().inttoptr(constant(address).ir, ADDRESS))

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.ir, INDEX))

    def to(self, element: Type) -> Pointer:
        return Pointer(self.ir, element)

    def __add__(self, offset: Number) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        return Pointer(builder().gep(self.ir, [constant(offset).ir], source_etype=self.element), self.element)

    def plus_bytes(self, offset: Number) -> Pointer:
        return (self.to(BYTE) + offset).to(self.element)

    def __getitem__(self, offset: Number) -> Value:
        return Value(builder().load((self + offset).ir, typ=self.element, align=1))

    def __setitem__(self, offset: Number, value: Number) -> None:
        builder().store(coerced(value, self.element).ir, (self + offset).ir, align=1)

    def prefetch(self) -> None:
        """Ask for this line in the L1 cache; Zen 5 all but ignores a request for L2. Any address is safe."""
        hints = [constant(hint, INT) for hint in (0, 3, 1)]  # for reading, nearest, data
        intrinsic("prefetch", VOID, [ADDRESS], self, *hints)

    def atomic_load(self) -> Value:
        return Value(builder().load_atomic(self.ir, "seq_cst", 8, typ=INDEX))

    def atomic(self, operation: str, value: Number) -> Value:
        """Apply "add", "and", "or", "max" or "xchg" to the 64-bit word here, and return what it held before."""
        return Value(builder().atomic_rmw(operation, self.ir, constant(value).ir, "seq_cst"))

    def replace(self, expected: Number, value: Number) -> Value:
        """Store `value` in the 64-bit word here only if it holds `expected`, and say whether it did."""
        outcome = builder().cmpxchg(self.ir, constant(expected).ir, constant(value).ir, "seq_cst")
        return Value(builder().extract_value(outcome, 1))


def stack_array(element: Type, count: int) -> Pointer:
    """Room for `count` elements until the routine returns. An array starts on a cache line."""
    entry = ir.IRBuilder()
    entry.position_before(builder().function.entry_basic_block.terminator)
    slot = entry.alloca(element if count == 1 else ir.ArrayType(element, count))
    slot.type, slot.align = ADDRESS, None if count == 1 else 64
    return Pointer(slot, element)


def declared(name: str, returns: Type, arguments: Sequence[Value | Pointer]) -> Value:
    """Call a function that LLVM or the linker provides."""
    operands, module = [argument.ir for argument in arguments], builder().module
    signature = ir.FunctionType(returns, [operand.type for operand in operands])
    return Value(builder().call(module.globals.get(name) or ir.Function(module, signature, name), operands))


def external(name: str) -> Pointer:
    """The address of a function or of data outside this routine. See `symbols` for the names."""
    module = builder().module
    if not (variable := module.globals.get(name)):
        variable = ir.GlobalVariable(module, ir.ArrayType(BYTE, 0), name)
        variable.type = ADDRESS
    return Pointer(variable)


def intrinsic(name: str, returns: Type, overloads: Sequence[Type], *arguments: Value | Pointer) -> Value:
    """Call `llvm.<name>`, whose full name lists the types in `overloads`."""
    suffixes = [
        (f"v{kind.count}" if isinstance(kind, ir.VectorType) else "") + element_of(kind).intrinsic_name
        for kind in overloads
    ]
    return declared(".".join(["llvm", name, *suffixes]), returns, arguments)


def assembly(text: str, constraints: str, returns: Type, *arguments: Value | Pointer) -> Value:
    """One machine instruction, kept exactly where it is written."""
    operands = [argument.ir for argument in arguments]
    signature = ir.FunctionType(returns, [operand.type for operand in operands])
    return Value(builder().asm(signature, text, constraints, operands, side_effect=True))


def fused(left: Value, right: Value, addend: Value) -> Value:
    """`left * right + addend`, rounded once on every instruction set that can."""
    if not _is_float(left.type):
        return left * right + addend
    return intrinsic("fmuladd", left.type, [left.type], left, right, addend)


def floor_power_of_two(count: Value) -> Value:
    """The greatest power of two that is at most a positive `count`."""
    return 1 << 63 - intrinsic("ctlz", INDEX, [INDEX], count, constant(1, BIT))


def select(condition: Value | bool, if_true: Number, if_false: Number) -> Value:
    """Both are computed. With a condition that Python knows, this and the functions below serve plain numbers too."""
    if not isinstance(condition, Value):
        return if_true if condition else if_false  # type: ignore[return-value]
    return Value(builder().select(condition.ir, *_alike(if_true, if_false)))


def minimum(left: Number, right: Number, *others: Number) -> Value:
    """The smallest, or `right` if either of two is NaN."""
    smaller = select(left < right, left, right)
    return minimum(smaller, *others) if others else smaller


def maximum(left: Number, right: Number, *others: Number) -> Value:
    """The largest, or `right` if either of two is NaN."""
    larger = select(left > right, left, right)
    return maximum(larger, *others) if others else larger


def pick(index: Value, choices: Sequence[Number]) -> Value:
    """`choices[index]`."""
    chosen = choices[0]
    for number, choice in enumerate(choices[1:], 1):
        chosen = select(index == number, choice, chosen)
    return constant(chosen)
