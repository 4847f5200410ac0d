"""Run Strassen's algorithm: for each product of the outer level, spread A, spread B, multiply, and gather into C."""

import mmap

from tilewright.backends.cpu.plans import Leaves, Plan, StrassenPlan
from tilewright.backends.cpu.records import Context, Job, Matrix, Problem
from tilewright.backends.cpu.strassen.scheme import IN_A, IN_B, IN_C, Signs
from tilewright.backends.cpu.strassen.sums import Pass, Term
from tilewright.jit import (
    INDEX,
    Pointer,
    Value,
    Variable,
    call,
    loop,
    pick,
    quickly_compiled,
    return_,
    select,
    stack_array,
    when,
)
from tilewright.jit.outcome import GAVE_UP, OK, Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.system import CACHE_LINE, c_call
from tilewright.settings import ARITHMETICS


def _run_pass(job: Job, signs: Signs, leaves: Leaves, matrix: Matrix, first_leaf: Pointer, product: Value) -> None:
    plan, terms, count = StrassenPlan(job.plan), stack_array(INDEX, 2 * Term.words), Variable(0)
    inner = plan.levels - 1
    for quarter, in_each_product in enumerate(zip(*signs, strict=True)):
        with when((sign := pick(product, in_each_product)) != 0):
            place = matrix.at(quarter // 2 * leaves.rows << inner, quarter % 2 * leaves.columns << inner)
            term = Term.element(terms, count).update(offset=place.address - matrix.data.address, factor=sign)
            count.add(1)
            if signs is IN_C:
                is_first = product == [bool(sign) for sign in in_each_product].index(True)
                term.update(factor=job.operands.alpha * sign, beta=select(is_first, job.operands.beta, 1))
    work = Pass.local(matrix=matrix, terms=terms, count=count, first_leaf=first_leaf, leaves=leaves.stack)
    work.update(rows=leaves.rows, columns=leaves.columns)
    with when(leaves.lie_by_columns != 0):
        work.update(matrix=matrix.transposed(), leaves=leaves.stack.transposed())
        work.update(rows=leaves.columns, columns=leaves.rows)
    tasks = work.rows * work.leaves.column_step // CACHE_LINE
    run_tasks(leaves.task, work.pointer, tasks, plan.pass_threads, job.outcome)


@quickly_compiled
def multiply_strassen(job: Job, task: Value) -> None:
    """The pool's only task. It gives up only before it has written anything."""
    plan, running = StrassenPlan(job.plan), job.outcome.running
    size = plan.a.bytes + plan.b.bytes + plan.c.bytes
    # Unlike a workspace, so much memory must go back to the system afterwards.
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    memory = Pointer.at(c_call("mmap", 0, size, access, kind, -1, 0, returns=INDEX))
    with when(memory.address == -1):
        job.outcome.fail(GAVE_UP)
        return_()
    c_call("madvise", memory, size, mmap.MADV_HUGEPAGE)
    inner = job.for_plan(plan.inner)
    leaves = inner.operands.update(a=memory, b=memory + plan.a.bytes, c=memory + (size - plan.c.bytes), alpha=1, beta=0)
    with loop(plan.shape.count, only_while=running) as number:
        a, b, c = plan.shape.matrices(job.operands, number)
        with loop(len(IN_C), only_while=running) as product:
            _run_pass(job, IN_A, plan.a, a, leaves.a, product)
            _run_pass(job, IN_B, plan.b, b, leaves.b, product)
            with when(running()):
                inner.survey.clear()
                plan.inner.grid.launch.run(inner)
            _run_pass(job, IN_C, plan.c, c, leaves.c, product)
    c_call("munmap", memory, size)


@quickly_compiled
def complete(context: Context, problem: Problem, plan: Plan, outcome: Outcome, gemm: Pointer) -> None:
    """The plan's epilogue: multiply the fringe that the leaves left over, or everything if Strassen gave up."""
    own = context.private().update(arithmetic=ARITHMETICS.index("guarded"))
    with when(outcome.status == GAVE_UP):
        outcome.status = call(gemm, own, problem, returns=INDEX)
        return_()
    done, whole, operands = plan.main.strassen.shape, plan.main.strassen.whole, problem.operands.private()
    with when(plan.swapped != 0):
        operands.update(a=problem.operands.b, b=problem.operands.a)
    a, b, c = whole.matrices(operands, 0)
    for (top, bottom), (start, stop), (left, right), beta in (
        ((0, done.m), (done.k, whole.k), (0, done.n), 1),
        ((0, done.m), (0, whole.k), (done.n, whole.n), operands.beta),
        ((done.m, whole.m), (0, whole.k), (0, whole.n), operands.beta),
    ):
        with when((stop > start) & (outcome.status == OK)):
            fringe = problem.private().update(shape=whole)
            fringe.shape.update(m=bottom - top, k=stop - start, n=right - left)
            fringe.operands.update(a=a.at(top, start), b=b.at(start, left), c=c.at(top, left), beta=beta)
            outcome.status = call(gemm, own, fringe, returns=INDEX)
