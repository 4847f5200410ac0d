"""`tw.stencil`: a function of one point, made into a function of whole grids."""

import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast, overload

import numpy as np

from tilewright.backends import dlpack
from tilewright.backends.expression import MODES, Form
from tilewright.backends.protocol import Replay, ReplayingRunner
from tilewright.measure import workloads
from tilewright.measure.events import call, in_call, phase, profiles
from tilewright.stencils.arguments import Arguments
from tilewright.stencils.iteration import Iterated, Report, Schedule, reporting, whole_number
from tilewright.stencils.numbers import promote_changing_numbers
from tilewright.stencils.terms import warn
from tilewright.stencils.tracing import Kind, Traced, trace
from tilewright.stencils.watching import Watch, random_states
from tilewright.stencils.work import Iteration, Local, Sweep, distributed_among

_MANY_FORMS = 32
_FIRST_RETRACES = 16  # Even a fair coin, tossed in the function, shows itself in so many.


class Stencil:
    """Call it for one sweep, or `iterate` it for many."""

    def __init__(self, function: Callable[..., Any], mode: str | Sequence[str], cval: float) -> None:
        if not callable(function):
            raise TypeError(f"tw.stencil takes a function, not {function!r}: write @tw.stencil(mode=...)")
        if not isinstance(cval, numbers.Real) and getattr(cval, "shape", None) != ():
            raise TypeError(f"cval is one real number, for every border of every array, not {cval!r}")
        self._mode, self._cval = mode if isinstance(mode, str) else tuple(mode), float(cval)
        for each in [mode] if isinstance(mode, str) else self._mode:
            if each not in MODES:
                raise ValueError(f"mode must be one of {', '.join(MODES)}, not {each!r}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._name = function, getattr(function, "__name__", "stencil")
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        if any(parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) for parameter in parameters):
            raise TypeError(f"{self._name} must name each of its parameters: a stencil takes no *args or **kwargs")
        self._names = tuple(self._signature.parameters)
        self._positional = sum(parameter.kind != parameter.KEYWORD_ONLY for parameter in parameters)
        self._required = {each.name for each in list(parameters)[: self._positional] if each.default is each.empty}
        self._replay: tuple[Watch, Traced, Replay] | None = None
        self._latest: object = None
        self._streak = 0
        self._repeatable: Form | None = None  # the last one that `iterate` found to trace alike every time
        self._traces: dict[tuple[int, tuple[Kind, ...]], tuple[Watch, Traced]] = {}
        self._forms: dict[Form, Form] = {}  # one object for each value, so that back ends find theirs quickly

    def __call__(self, /, *values: Any, **keywords: Any) -> Any:
        """One sweep. Returns the reduction of what the function returns. `step=` sets what `tw.step()` gives."""
        if profiles and not in_call():
            return call(self._name, workloads.sweep, self.__call__, values, keywords)
        step = 0
        if keywords or not len(values) == self._positional == len(self._names):
            try:
                step = 0 if "step" in self._names else whole_number("step", keywords.pop("step", 0), 0)
                values = self._bind(values, keywords)
            except (TypeError, ValueError) as error:
                # The other processes must hear of the error.
                if distributed := distributed_among((*values, *keywords.values())):
                    distributed.__stencil_sweep__(functools.partial(_refuse, error))
                raise
        if self._replay and not step:
            watch, traced, replay = self._replay
            if watch.unchanged() and (reductions := replay(values + traced.numbers)) is not None:
                return traced.result(reductions)
        if distributed := distributed_among(values):
            return distributed.__stencil_sweep__(functools.partial(self._sweep, values, step))
        arguments = Arguments(self._names, values)
        watch, traced = self._traced(arguments)
        outputs, inputs = arguments.outputs(traced), arguments.inputs(traced)
        arrays = inputs + outputs
        reductions = arguments.runner.sweep(traced.form, inputs, outputs, arguments.scalars(traced), step)
        if hasattr(arguments.runner, "record") and watch.complete and not step:
            self._record(cast(ReplayingRunner, arguments.runner), watch, traced, values, arrays)
        return traced.result(reductions)

    def _sweep(self, values: Sequence[Any], step: int, local: Local) -> Sweep:
        arguments = Arguments(self._names, list(map(local, self._names, values)))
        _, traced = self._traced(arguments)
        outputs, inputs = arguments.outputs(traced), arguments.inputs(traced)
        return Sweep(self._names, traced, arguments.runner, arguments.scalars(traced), inputs, outputs, step)

    def _record(
        self, runner: ReplayingRunner, watch: Watch, traced: Traced, values: Sequence[Any], arrays: Sequence[Any]
    ) -> None:
        """After two like sweeps in a row, let further ones skip Python's checks."""
        launch, parameters = runner.launch_for(traced.form, arrays), (*traced.inputs, *traced.outputs)
        self._streak, self._latest = (self._streak + 1 if launch is self._latest else 1), launch
        in_place = all(array is values[number] for array, number in zip(arrays, parameters, strict=True))
        # Ever more rarely, because arguments that overlap come this way however often they are recorded.
        is_due = self._streak > 1 and self._streak.bit_count() == 1
        if is_due and in_place:
            every = (*values, *traced.numbers)
            roles = (*parameters, *traced.scalars, *range(len(values), len(every)))
            if replay := runner.record(launch, every, roles, traced.outputs):
                self._replay = watch, traced, replay

    def iterate(
        self,
        /,
        *grids: Any,
        steps: int,
        tol: float | None = None,
        check_every: int = 50,
        first_step: int = 0,
        progress: bool | Report = False,
        **others: Any,
    ) -> Iterated:
        """Take up to `steps` steps from `grids`, which stay unchanged.

        The function's first parameters are the new grids, and the next are `grids`, newest first. Pass the others
        by keyword. Each new grid starts as a copy of the newest, so points that are not updated keep their values.

        With `tol`, the first value that the function returns is looked at every `check_every` steps, and the run
        stops once its size is within `tol`, or it is not finite. `progress` is True for a bar, or a function that
        is called from time to time with the number of steps taken and the residual.
        """
        if profiles and not in_call():
            others.update(steps=steps, tol=tol, check_every=check_every, first_step=first_step, progress=progress)
            return call(f"{self._name}.iterate", workloads.iteration, self.iterate, grids, others)

        def prepare(local: Local | None) -> Iteration:
            schedule = Schedule(
                whole_number("first_step", first_step, 0),
                whole_number("steps", steps, 0),
                None if tol is None else float(tol),
                whole_number("check_every", check_every, 1),
            )
            fields = self._fields(len(grids), others)
            values = self._bind((*grids[:fields], *grids), others)
            arguments = Arguments(self._names, list(map(local, self._names, values)) if local else values)
            watch, traced = self._traced(arguments)
            if not watch.complete:
                self._require_repeatable(arguments, traced)
            if tol is not None and not (tol >= 0 and traced.form.reductions):
                message = f"tol must not be negative, and needs {self._name} to return a residual to compare with"
                raise ValueError(message)
            if not (scheme := traced.schemes.get(evolving := range(fields, fields + len(grids)))):
                scheme = traced.schemes[evolving] = self._scheme(traced, arguments.kinds, evolving)
            inputs = [arguments.arrays[number] for number in scheme.inputs]
            start, fixed, scalars = inputs[: len(grids)], inputs[len(grids) :], arguments.scalars(traced)
            return Iteration(self._names, scheme, arguments.runner, scalars, start, fixed, schedule, progress)

        if distributed := distributed_among((*grids, *others.values())):
            work, evolution = distributed.__stencil_iterate__(prepare)
        else:
            work = prepare(None)
            evolution = work.runner.evolve(work.form, work.grids, work.fixed, work.scalars)
        if steps and work.form.reductions:
            self._require_residual(work.form, grids[0].shape, is_compared=tol is not None)
        if work.progress:
            with reporting(work.progress, self._name, steps, work.traced.result) as report:
                done, reductions, converged = work.schedule.run(evolution, report)
        else:
            done, reductions, converged = work.schedule.run(evolution, None)
        results = [
            dlpack.like(model, grid) if type(model) is not np.ndarray and dlpack.is_foreign(model) else grid
            for model, grid in zip(grids, evolution.grids(), strict=True)
        ]
        residual = work.traced.result(reductions) if done else None
        return Iterated(tuple(results), work.schedule.first_step + done, residual, converged, work.finiteness(results))

    def _require_repeatable(self, arguments: Arguments, traced: Traced) -> None:
        """All the steps come from one trace, so the function must do the same whenever it runs."""
        is_new, self._repeatable = self._repeatable != traced.form, None
        for _ in range(_FIRST_RETRACES if is_new else 1):
            states = random_states(self._function) if is_new else None
            differs = self._run_on_stand_ins(len(arguments.shape), arguments.kinds).form != traced.written
            if differs or (is_new and states != random_states(self._function)):
                raise ValueError(
                    f"{self._name} draws a random number, or uses another value that changes by itself, but iterate "
                    "runs the function only once for all its steps: call the stencil in a loop and pass each step's "
                    "value as an argument, or compute the value from tw.step()"
                )
        self._repeatable = traced.form

    def _require_residual(self, form: Form, shape: Sequence[int], is_compared: bool) -> None:
        """Without any point, an extreme has no value, and a sum of zero would pass for convergence."""
        if is_compared or form.reductions[0][0] != "sum":
            for axis, points in enumerate(form.region(shape)):
                if not points:
                    needed = sum(form.reach[axis]) + 1 if form.modes[axis] == "interior" else 1
                    raise ValueError(
                        f"{self._name} updates no point, so it has no residual: axis {axis} has length {shape[axis]}, "
                        f"and in the mode {form.modes[axis]!r} the stencil needs at least {needed}"
                    )

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the function, and compiles for itself."""
        function, module = self._function, sys.modules.get(self.__module__)
        named = getattr(module, getattr(function, "__qualname__", ""), None)
        if isinstance(named, Stencil) and named._function is function:  # Pickle would look for it under that name.
            function.__qualname__ += ".__wrapped__"
        return Stencil, (function, self._mode, self._cval)

    def takes(self, name: str) -> bool:
        """Whether the function has a parameter of this name."""
        return name in self._names

    def _bind(self, values: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """A value for each parameter, in order."""
        rest = self._names[len(values) :]
        if len(values) <= self._positional and keywords.keys() == set(rest):
            return (*values, *map(keywords.get, rest))
        try:
            bound = self._signature.bind(*values, **keywords)
        except TypeError as error:
            raise TypeError(f"{self._name}{self._signature}: {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _traced(self, arguments: Arguments) -> tuple[Watch, Traced]:
        key = len(arguments.shape), arguments.kinds
        known = self._traces.get(key)
        if not known or not known[0].unchanged():
            if any(footprint.ndim != len(arguments.shape) for footprint in arguments.footprints.values()):
                arguments.check_shapes({})  # before the trace can blame the function's offsets
            watch = known[0] if known and not known[0].complete else Watch(self._function)
            known = self._traces[key] = watch, self._trace(*key)
        arguments.check_shapes(known[1].lines)
        return known

    def _run_on_stand_ins(self, dimensions: int, kinds: tuple[Kind, ...]) -> Traced:
        modes = (self._mode,) * dimensions if isinstance(self._mode, str) else self._mode
        if len(modes) != dimensions:
            raise ValueError(f"{self._name} has {len(modes)} modes for {dimensions} axes: give one, or one for each")

        def apply(values: list[Any]) -> Any:
            keywords = dict(zip(self._names[self._positional :], values[self._positional :], strict=True))
            return self._function(*values[: self._positional], **keywords)

        with phase("compile"):
            return trace(apply, dict(zip(self._names, kinds, strict=True)), modes, self._cval)

    def _trace(self, dimensions: int, kinds: tuple[Kind, ...]) -> Traced:
        source: Any = getattr(self._function, "__code__", type(self._function))
        traced = promote_changing_numbers(self._run_on_stand_ins(dimensions, kinds), source)
        if not traced.outputs and not traced.form.reductions:
            raise ValueError(f"{self._name} writes no array and returns nothing: assign to a point, as in new[0] = ...")
        if traced.form not in self._forms and len(self._forms) == _MANY_FORMS:
            warn(f"{self._name} is compiled anew whenever its offsets or its formula change: choose with tw.where")
        if not traced.outputs and not traced.inputs:
            raise ValueError(f"{self._name} neither reads nor writes an array, so it has no grid to sweep")
        return replace(traced, form=self._forms.setdefault(traced.form, traced.form))

    def _fields(self, grids: int, others: dict[str, Any]) -> int:
        """How many new grids a step makes: as many as there are parameters left without a value."""
        fields = len(self._required.difference(others)) - grids
        if fields < 1 or grids < 1 or grids % fields:
            raise TypeError(self._usage())
        return fields

    def _scheme(self, traced: Traced, kinds: Sequence[Kind], evolving: range) -> Traced:
        """The stencil as one step of many: its inputs are the evolving grids, and then the fixed arrays."""
        fields, dtypes = evolving.start, {n: kind for n, kind in enumerate(kinds) if isinstance(kind, np.dtype)}
        if traced.outputs != tuple(range(fields)) or not dtypes.keys() >= set(evolving):
            raise TypeError(self._usage())
        for number in evolving:
            if (older := dtypes[number]) != (newer := dtypes[number - fields]):
                names = self._names[number - fields], self._names[number]
                raise TypeError(f"{names[0]} becomes {names[1]}, so they need one dtype, not {newer} and {older}")
        inputs = (*evolving, *(number for number in traced.inputs if number >= evolving.stop))
        # A new grid starts as a copy of the newest, so reading the one is reading the other.
        scheme = traced.rewired(inputs, {field: fields + field for field in range(fields)})
        return replace(scheme, form=replace(scheme.form, inputs=tuple(dtypes[number].name for number in inputs)))

    def _usage(self) -> str:
        return (
            f"to iterate {self._name}{self._signature}, its first parameters must be the arrays that it writes; "
            "pass the grids that follow them by position, newest first, and every other argument by keyword"
        )


def _refuse(error: Exception, local: Local) -> NoReturn:
    raise error


@overload
def stencil(function: Callable[..., Any], /, *, mode: str | Sequence[str] = ..., cval: float = ...) -> Stencil: ...
@overload
def stencil(*, mode: str | Sequence[str] = ..., cval: float = ...) -> Callable[[Callable[..., Any]], Stencil]: ...
def stencil(function: Any = None, /, *, mode: str | Sequence[str] = "interior", cval: float = 0.0) -> Any:
    """Make a stencil of a function that indexes its arrays with offsets from the current point.

    `mode`, for all axes or for each, says what lies beyond the grid. "interior" updates only the points that need
    nothing from there. "constant" (`cval`), "nearest", "reflect", "mirror" and "wrap" are those of scipy.ndimage.
    """
    if function is None:
        return functools.partial(stencil, mode=mode, cval=cval)
    return Stencil(function, mode, cval)
