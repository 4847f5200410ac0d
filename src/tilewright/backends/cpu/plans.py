"""The record that each algorithm's planner fills in and its tasks read, and the `Plan` that holds one of them."""

from enum import IntEnum
from typing import NamedTuple

from tilewright.backends.cpu.counting import ceil_div
from tilewright.backends.cpu.records import WHOLE, Job, Matrix, Operands, Shape, Stack
from tilewright.jit import Pointer, Real, Record, Value, call, minimum, select, when
from tilewright.jit.pool import run_tasks
from tilewright.jit.scratch import reserved


class Algorithm(IntEnum):
    PACKED = 0
    DIRECT = 1
    ACROSS_THE_STACK = 2  # It runs from a `DirectPlan` too.
    STAGED = 3
    STRASSEN = 4


class Launch(Record):
    """How to start an algorithm. Each algorithm's record begins with one."""

    algorithm: Value
    task: Pointer  # a function of the `Job` and the task's number
    tasks: Value
    threads: Value
    prologue: Pointer  # null, or a function of the `Job` that runs before the tasks

    def run(self, job: Job) -> None:
        with when(self.prologue.address != 0):
            call(self.prologue, job)
        # A caller that cannot be cancelled must not be left with half of C because one thread was refused memory.
        must_finish = (job.outcome.cancel_hook.address == 0) & (self.threads > 1) & (self.algorithm <= Algorithm.DIRECT)
        with reserved(select(must_finish, Grid(self.pointer).workspace, 0), job.outcome, job.reserve):
            run_tasks(self.task, job.pointer, self.tasks, self.threads, job.outcome)


class Region(NamedTuple):
    """One task's share: a rectangle of C, in products `first` up to `stop` of the stack."""

    top: Value
    left: Value
    rows: Value
    columns: Value
    first: Value
    stop: Value


class Grid(Record):
    """How the packed and the direct method cut C into tasks, and each task's work into blocks."""

    launch: Launch
    shape: Shape
    triangle: Value
    is_staged: Value  # whether C is a buffer, which holds sums that have not been rounded to the format
    whole_depth: Value  # if it is staged, the k of which the stack's products are the pieces
    batch: Value  # the products of a stack in one task
    region_rows: Value  # BLIS's mc
    region_columns: Value
    kc: Value  # the depth of a slice
    nc: Value  # the columns of B in a block
    workspace: Value  # the bytes that each thread needs

    def depth(self, number: Value) -> Value:
        """The k of one product. The last piece of a deep product may be short."""
        whole, k = self.whole_depth, self.shape.k
        return select(whole > 0, minimum(whole - number * k, k), k)

    def region(self, task: Value) -> Region:
        m, n, rows, columns = self.shape.m, self.shape.n, self.region_rows, self.region_columns
        down, across = ceil_div(m, rows), ceil_div(n, columns)
        strip = task // across % down
        # In a triangle, a long strip and a short one take turns, so that neighbouring tasks add up alike.
        strip = select(self.triangle == WHOLE, strip, select(strip % 2 == 0, strip // 2, down - 1 - strip // 2))
        top, left, first = strip * rows, task % across * columns, task // (across * down) * self.batch
        stop = minimum(first + self.batch, self.shape.count)
        return Region(top, left, minimum(m - top, rows), minimum(n - left, columns), first, stop)


class Packing(Record):
    """How the packed method packs one operand."""

    copy: Pointer
    imaginary_sign: Real  # -1 conjugates the operand, when its tiles are added into C
    panel_step: Value
    header: Value  # the bytes before a panel's elements, where the guard keeps their statistics
    start: Value  # of the panels in the workspace

    def first_panel(self, workspace: Pointer) -> Pointer:
        """Where its elements begin."""
        return workspace + self.start + self.header


class MicroKernels(Record):
    """For a whole tile and for the three kinds of edge."""

    whole: Pointer
    right: Pointer
    bottom: Pointer
    corner: Pointer


class PackedPlan(Record):
    grid: Grid
    a: Packing
    b: Packing
    rows_at_once: Value  # of A, that are packed together
    kernels: MicroKernels
    update_tile: Pointer
    is_in_strassen: Value  # for the counts of tiles
    whole_rows: Value  # of the product, of which a staged grid covers only a block
    whole_columns: Value
    why_unpaired: Value  # a bit for each of `packed.planner.UNPAIRED` that applies


class DirectVariant(Record):
    """The fields of a `DirectKernel` that the planner chooses."""

    dots: Value
    lanes: Value
    rows: Value
    across: Value
    ways: Value
    loads: Value
    unroll: Value
    prefetches_a: Value
    prefetches_b: Value
    prefetches_c: Value
    interleaves: Value


class DirectPlan(Record):
    grid: Grid
    variant: DirectVariant
    kernel: Pointer
    chunk: Value  # This and the next four go into the kernel's `Work`.
    panel_step: Value
    ahead: Value
    a_sign: Real
    b_sign: Real
    pack_b: Pointer  # null if B is read in place
    packed_b: Stack
    is_brief: Value  # whether one short call of the kernel does it all


class Work(Record):
    """What one call of a direct kernel does."""

    shape: Shape
    a: Pointer
    b: Pointer
    c: Pointer
    alpha: Real
    beta: Real
    panel_step: Value  # for a packed B, the bytes from one tile's columns to the next's
    ahead: Value  # how far on a streamed B is prefetched
    chunk: Value  # the steps that are summed in registers before they are added into C
    a_sign: Real  # of the imaginary parts: -1 conjugates the operand
    b_sign: Real

    @classmethod
    def of(cls, shape: Shape, operands: Operands) -> "Work":
        return cls.local(shape=shape, **{name: getattr(operands, name) for name in ("a", "b", "c", "alpha", "beta")})

    def following(self, plan: DirectPlan) -> "Work":
        return self.update(
            **{name: getattr(plan, name) for name in ("panel_step", "ahead", "chunk", "a_sign", "b_sign")}
        )

    def matrices(self, number: Value) -> tuple[Matrix, Matrix, Matrix]:
        shape = self.shape
        return shape.a.matrix(self.a, number), shape.b.matrix(self.b, number), shape.c.matrix(self.c, number)


class MethodPlan(Record, union=True):
    grid: Grid
    packed: PackedPlan
    direct: DirectPlan


class StagedPlan(Record):
    """Each task takes one product of the stack through buffers, a block of C at a time."""

    launch: Launch
    shape: Shape
    triangle: Value
    finish: Pointer  # adds the buffers into C
    finish_threads: Value
    inner: MethodPlan  # whose stack is the pieces of k for one block


class Leaves(Record):
    """The sums of one operand's blocks that Strassen's algorithm multiplies, or for C their products."""

    rows: Value
    columns: Value
    stack: Stack
    lie_by_columns: Value
    bytes: Value
    task: Pointer  # of the pass between them and the operand


class StrassenPlan(Record):
    launch: Launch
    whole: Shape
    shape: Shape  # of what the levels divide, which may leave a fringe of a few rows, columns and steps of k
    levels: Value
    pass_threads: Value
    a: Leaves
    b: Leaves
    c: Leaves
    inner: PackedPlan  # for the stack of leaves


class AlgorithmPlan(Record, union=True):
    launch: Launch
    method: MethodPlan
    staged: StagedPlan
    strassen: StrassenPlan


class Plan(Record):
    """How one shape of product is run."""

    swapped: Value  # whether it runs as C' = B' @ A'
    calls_until_specialised: Value  # 0 if no better kernel is to come
    busiest: Launch  # the innermost launch, which a profile shows
    # Null, or a function of the `Context`, the `Problem`, the `Plan`, the `Outcome` and `gemm` that completes C.
    epilogue: Pointer
    main: AlgorithmPlan
