"""`tw.stencil`: a function of one point, made into a function of whole grids."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from tilewright import dlpack
from tilewright.expression import MODES, Form
from tilewright.stencils.arguments import Arguments
from tilewright.stencils.iteration import Iterated, Report, Schedule, reporting, whole_number
from tilewright.stencils.tracing import Kind, Traced, trace
from tilewright.stencils.watching import Watch

_MANY_FORMS = 32


class Stencil:
    """Call it for one sweep, or `iterate` it for many."""

    def __init__(self, function: Callable[..., Any], mode: str | Sequence[str], cval: float) -> None:
        if not callable(function):
            raise TypeError(f"tw.stencil takes a function, not {function!r}: write @tw.stencil(mode=...)")
        self.mode, self.cval = mode if isinstance(mode, str) else tuple(mode), float(cval)
        for each in [mode] if isinstance(mode, str) else mode:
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
        self._traces: dict[tuple[int, tuple[Kind, ...]], tuple[Watch, Traced]] = {}
        self._forms: dict[Form, Form] = {}  # one object for each value, so that back ends find theirs quickly

    def __call__(self, /, *values: Any, **keywords: Any) -> Any:
        """One sweep. Returns the reduction of what the function returns. `step=` sets what `tw.step()` gives."""
        step = 0 if "step" in self._names else whole_number("step", keywords.pop("step", 0), 0)
        arguments = self._bind(values, keywords)
        traced = self._traced(arguments)
        outputs, inputs = arguments.outputs(traced), arguments.inputs(traced)
        return traced.result(arguments.backend.sweep(traced.form, inputs, outputs, arguments.scalars(traced), step))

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
        schedule = Schedule(
            whole_number("first_step", first_step, 0),
            whole_number("steps", steps, 0),
            None if tol is None else float(tol),
            whole_number("check_every", check_every, 1),
        )
        fields = self._fields(len(grids), others)
        arguments = self._bind((*grids[:fields], *grids), others)
        traced = self._traced(arguments)
        evolving = range(fields, fields + len(grids))
        self._check_scheme(arguments, traced, evolving)
        if tol is not None and not (tol >= 0 and traced.form.reductions):
            raise ValueError(
                f"tol must not be negative, and needs {self._name} to return a residual to compare it with"
            )

        fixed = [number for number in traced.inputs if number >= evolving.stop]
        form = self._stepping_form(traced, (*evolving, *fixed), arguments.kinds)
        start, constant = ([arguments.arrays[number] for number in numbers] for numbers in (evolving, fixed))
        evolution = arguments.backend.evolve(form, start, constant, arguments.scalars(traced))
        with reporting(progress, self._name, steps, traced.result) as report:
            done, reductions, converged = schedule.run(evolution, report)
        results = [
            dlpack.like(model, grid) if dlpack.is_foreign(model) else grid
            for model, grid in zip(grids, evolution.grids(), strict=True)
        ]
        return Iterated(tuple(results), done, traced.result(reductions) if done else None, converged)

    def _bind(self, values: Sequence[Any], keywords: dict[str, Any]) -> Arguments:
        if keywords or not len(values) == self._positional == len(self._names):
            try:
                bound = self._signature.bind(*values, **keywords)
            except TypeError as error:
                raise TypeError(f"{self._name}{self._signature}: {error}") from None
            bound.apply_defaults()
            values = tuple(bound.arguments.values())
        return Arguments(self._names, values)

    def _traced(self, arguments: Arguments) -> Traced:
        dimensions = len(arguments.shape)
        known = self._traces.get((dimensions, arguments.kinds))
        if known and known[0].unchanged():
            traced = known[1]
        else:
            watch = known[0] if known and not known[0].complete else Watch(self._function)
            traced = self._trace(dimensions, arguments.kinds)
            self._traces[dimensions, arguments.kinds] = watch, traced
        arguments.check_shapes(traced)
        return traced

    def _trace(self, dimensions: int, kinds: tuple[Kind, ...]) -> Traced:
        modes = (self.mode,) * dimensions if isinstance(self.mode, str) else self.mode
        if len(modes) != dimensions:
            raise ValueError(f"{self._name} has {len(modes)} modes for {dimensions} axes: give one, or one for each")

        def call(values: list[Any]) -> Any:
            keywords = dict(zip(self._names[self._positional :], values[self._positional :], strict=True))
            return self._function(*values[: self._positional], **keywords)

        traced = trace(call, dict(zip(self._names, kinds, strict=True)), modes, self.cval)
        if not traced.outputs and not traced.form.reductions:
            raise ValueError(f"{self._name} writes no array and returns nothing: assign to a point, as in new[0] = ...")
        if traced.form not in self._forms and len(self._forms) == _MANY_FORMS:
            message = f"{self._name} is compiled anew whenever a value that it uses changes: pass it as an argument"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return replace(traced, form=self._forms.setdefault(traced.form, traced.form))

    def _fields(self, grids: int, others: dict[str, Any]) -> int:
        """How many new grids a step makes: as many as there are parameters left without a value."""
        parameters = list(self._signature.parameters.values())[: self._positional]
        fields = sum(each.name not in others and each.default is each.empty for each in parameters) - grids
        if fields < 1 or grids < 1 or grids % fields:
            raise TypeError(self._usage())
        return fields

    def _check_scheme(self, arguments: Arguments, traced: Traced, evolving: range) -> None:
        fields = evolving.start
        if traced.outputs != tuple(range(fields)) or any(number not in arguments.arrays for number in evolving):
            raise TypeError(self._usage())
        for number in evolving:
            if (kind := arguments.kinds[number]) != (newer := arguments.kinds[number - fields]):
                names = self._names[number], self._names[number - fields]
                raise TypeError(f"{names[1]} becomes {names[0]}, so they need one dtype, not {newer} and {kind}")

    def _stepping_form(self, traced: Traced, inputs: Sequence[int], kinds: Sequence[Kind]) -> Form:
        """A new grid starts as a copy of the newest, so reading the one is reading the other."""
        fields = len(traced.outputs)
        form = traced.rewired(inputs, {field: fields + field for field in range(fields)}).form
        return replace(form, inputs=tuple(np.dtype(kinds[number]).name for number in inputs))

    def _usage(self) -> str:
        return (
            f"to iterate {self._name}{self._signature}, its first parameters must be the arrays that it writes; "
            "pass the grids that follow them by position, newest first, and every other argument by keyword"
        )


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
