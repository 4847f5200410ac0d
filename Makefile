PYTHON ?= python3
BIN := .venv/bin
# These variables can force NumPy onto a slow kernel, which would flatter every ratio.
FAIR := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

# The real components that the tests start, under Debian's names.
PACKAGES := pocl-opencl-icd openmpi-bin libopenmpi-dev gcc python3-dev slurmctld slurmd slurm-client munge linux-perf chromium libblas-test liblapack-test
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: bench benchmarks test test-own test-numpy test-scipy test-gpu test-arm test-stress lint packages

bench: .venv/installed
	$(FAIR) $(BIN)/tilewright bench

# Every target that needs no GPU, going on past a miss. The peers are Debian's libclblast-dev,
# and aoclda, pytblis, opt_einsum, numba, devito and dask[distributed] in .venv.
benchmarks: .venv/installed-dev
	-$(FAIR) $(BIN)/python benchmarks/cpu/classical.py
	-$(FAIR) TILEWRIGHT_ISA=avx2 OPENBLAS_CORETYPE=Haswell $(BIN)/python benchmarks/cpu/classical.py sizes
	-$(FAIR) $(BIN)/python benchmarks/cpu/guarded.py
	-$(FAIR) $(BIN)/python benchmarks/cpu/shapes.py
	-$(FAIR) $(BIN)/python benchmarks/cpu/blas.py
	-$(FAIR) $(BIN)/python benchmarks/cpu/contractions.py
	-$(FAIR) $(BIN)/python benchmarks/cpu/solvers.py
	-$(FAIR) $(BIN)/python benchmarks/cpu/programs.py
	-$(FAIR) $(BIN)/python benchmarks/cpu/start_up.py
	-$(FAIR) $(BIN)/python benchmarks/cpu/stencils.py
	-$(FAIR) $(BIN)/python benchmarks/opencl_products.py
	-$(FAIR) $(BIN)/python benchmarks/opencl_stencils.py
	-$(FAIR) $(BIN)/python benchmarks/profile_overhead.py
	-$(FAIR) $(BIN)/python benchmarks/report_fleet.py
	-$(FAIR) $(BIN)/python benchmarks/compare_alarms.py $$(mktemp -d)
	-$(FAIR) $(BIN)/python benchmarks/distributed_products.py
	-$(FAIR) $(BIN)/mpiexec -n 2 $(BIN)/python benchmarks/distributed_stencils.py

# The tests start hundreds of processes, each of which would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

# These watch threads and clocks, so nothing may run beside them.
ALONE := $(addprefix tests/jit/test_,interpreter.py pool.py teams.py) \
	$(addprefix tests/measure/,counters test_profile.py test_timing.py)

# All the parts share one new cache of kernels. NumPy's tests need no .venv, so they run while that is installed.
test:
	export KERNELS_FOR_TESTS=$$(mktemp -d) && trap 'rm -rf $$KERNELS_FOR_TESTS' EXIT && \
	$(MAKE) --no-print-directory --jobs=2 --output-sync=target test-numpy test-own test-scipy lint && \
	$(BIN)/pytest $(ALONE)

test-own: .venv/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ALONE:%=--ignore=%)

# NumPy's own tests of products under accelerate(), on the oldest and the newest NumPy.
test-numpy:
	$(PYTHON) tests/numpy_suites/run.py

# The tests of SciPy, scikit-learn and numpy.linalg, with even the smallest calls served.
test-scipy: .venv/installed-dev
	$(BIN)/python tests/numpy_suites/run_redirected.py

# Runs in $(PYTHON) as it stands, which must have pytest, pytest-timeout and a CUDA build of PyTorch.
test-gpu: export PYTHONPATH := src$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu:
	$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("make test-gpu needs a CUDA GPU")'
	$(PYTHON) -m pytest -m gpu tests/backends/cuda
	$(PYTHON) benchmarks/cuda.py
	$(PYTHON) benchmarks/cuda_stencils.py

# The CPU's kernels under emulation, in under ten minutes. There is no PyTorch there.
test-arm:
	tests/on_arm -k 'not generic and not tensors' tests/backends/cpu/stencils tests/backends/cpu/test_formats.py tests/backends/cpu/test_kernels.py \
		tests/backends/cpu/test_exact.py tests/backends/cpu/test_methods.py tests/backends/cpu/test_strassen.py tests/stencils/test_language.py tests/products/test_gemm.py

# Threads, forks and Ctrl-C for ten minutes, then operands against guard pages for about as long.
test-stress: .venv/installed-dev
	$(BIN)/python tests/stress/mix.py
	ALL_FENCES=1 $(BIN)/pytest tests/backends/cpu/test_fences.py tests/backends/cpu/test_exact.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

packages:
	dpkg -s $(PACKAGES) >/dev/null 2>&1 || { $(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(PACKAGES); }

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# shmem4py is compiled against Open MPI.
.venv/installed-dev: .venv/installed | packages
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
