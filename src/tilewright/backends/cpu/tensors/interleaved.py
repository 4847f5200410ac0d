"""The kernel for a stack whose matrices are interleaved: the stack's axis is the innermost in all three tensors.

Fields on a mesh are often stored so, as in "ijn,jn->in". Each lane then does one product, and nothing needs packing.
"""

from tilewright.backends.cpu.formats import ComplexSums, Format, Lanes, Output
from tilewright.backends.cpu.kernels import Family, Variant
from tilewright.backends.cpu.records import Problem
from tilewright.jit import FLOAT64, Value, Variable, constant, loop, routine, shuffle
from tilewright.machine.instruction_sets import InstructionSet

_VECTORS = 4  # whose sums are in flight together


@routine
def multiply_interleaved(lanes: Lanes, problem: Problem) -> None:
    """A complex number is two lanes, and the products of its two parts are summed apart."""
    problem = problem.private()
    shape, operands, parts = problem.shape, problem.operands, lanes.format.parts
    (a, b, c), output = shape.matrices(operands, 0), Output(lanes, operands.alpha, operands.beta)
    join = ComplexSums(lanes.sums, constant(1, FLOAT64), constant(1, FLOAT64)) if parts == 2 else lambda sums: sums

    def multiply(i: Value, j: Value, first: Value, vectors: int, mask: Value | None = None) -> None:
        offsets = [(first + number * lanes.count) * lanes.format.part_size for number in range(vectors)]
        sums = [(offset, [Variable(lanes.sums.full(0)) for _ in range(parts)]) for offset in offsets]
        with loop(shape.k) as k:
            for offset, totals in sums:
                left, right = lanes.load(a.at(i, k) + offset, mask), lanes.load(b.at(k, j) + offset, mask)
                for part, total in enumerate(totals):
                    factor = shuffle(left, [lane - lane % parts + part for lane in range(lanes.count)])
                    total.set(lanes.multiply_add(factor, right, total))
        output.write([(c.at(i, j) + offset, join(*totals), mask) for offset, totals in sums])

    length = shape.count * parts
    whole = length - length % (_VECTORS * lanes.count)
    with loop(shape.m) as i, loop(shape.n) as j:
        with loop(whole, step=_VECTORS * lanes.count) as first:
            multiply(i, j, first, _VECTORS)
        with loop(length, whole, lanes.count) as first:
            multiply(i, j, first, 1, lanes.mask(length - first))


@Family
def INTERLEAVED(format: Format, isa: InstructionSet) -> Variant:
    return multiply_interleaved, Lanes(isa, format, isa.vector_bytes // format.sum_size)
