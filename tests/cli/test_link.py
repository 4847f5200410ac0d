"""`tilewright link`, and the library that it writes, as C and Fortran programs see it.

The libraries of these tests share their kernels through the cache, so only the first takes long to link.
"""

import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.backends.cpu.blas.catalogue import BY_NAME
from tilewright.machine.processor import this_processor

COMMAND = Path(sys.executable).with_name("tilewright")
REFERENCE = Path(f"/usr/lib/{platform.machine()}-linux-gnu/blas")  # Debian's libblas3 and libblas-test
LEVEL_3 = [name for name in BY_NAME if re.fullmatch(r".(gemm|symm|hemm|trmm|trsm|(sy|he)r2?k)", name)]
CORES = len(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(CORES < 2, reason="needs two cores")

# `multiply(n)` says who computed a product of side n: "us" if it is right, or "them" if `MARKING_BLAS` got it.
PRELUDE = r"""
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
void dgemm_(), dgemm_64_(), dtrsm_(), dgesv_(), dpotrf_64_();
void cblas_dgemm(int, int, int, int, int, int, double, double *, int, double *, int, double, double *, int);
void cblas_dgemm64_(int, int, int, long, long, long, double, double *, long, double *, long, double, double *, long);
enum { FORTRAN, CBLAS, FORTRAN_64, CBLAS_64, INVALID };

const char *multiply_as(int form, int n) {
    double *a = malloc(24L * n * n), *b = a + n * n, *c = b + n * n, one = 1, zero = 0;
    long wide = n;
    for (int i = 0; i < n * n; i++) a[i] = i % n, b[i] = i / n, c[i] = -1;
    if (form == FORTRAN) dgemm_("N", "N", &n, &n, &n, &one, a, &n, b, &n, &zero, c, &n);
    if (form == INVALID) dgemm_("N", "X", &n, &n, &n, &one, a, &n, b, &n, &zero, c, &n);
    if (form == CBLAS) cblas_dgemm(102, 111, 111, n, n, n, 1, a, n, b, n, 0, c, n);
#ifdef WIDE
    if (form == FORTRAN_64) dgemm_64_("N", "N", &wide, &wide, &wide, &one, a, &wide, b, &wide, &zero, c, &wide);
    if (form == CBLAS_64) cblas_dgemm64_(102, 111, 111, n, n, n, 1, a, n, b, n, 0, c, n);
#endif
    if (c[0] < 0) return c[0] == -2 ? "them" : "nobody";
    for (int i = 0; i < n * n; i++) if (c[i] != 1.0 * n * (i % n) * (i / n)) return "wrong";
    free(a);
    return "us";
}
const char *multiply(int n) { return multiply_as(FORTRAN, n); }

int threads(void) {
    int count = -2;
    for (DIR *tasks = opendir("/proc/self/task"); readdir(tasks);) count++;
    return count;
}
"""
MARKING_BLAS = """
void dgemm_(char *p, char *q, int *m, int *n, int *k, double *alpha, double *a, int *lda, double *b, int *ldb,
            double *beta, double *c, int *ldc) { c[0] = *ldc == *n ? -2 : 9; }
"""


def link(*arguments, **variables):
    return subprocess.run([COMMAND, "link", *arguments], env=os.environ | variables, capture_output=True, text=True)


def linked(path, *arguments):
    done = link("-o", path, *arguments)
    assert done.returncode == 0, done.stderr
    return path


def compiled(path, source, *options):
    command = ["cc", "-std=gnu11", "-fPIC", "-o", path, "-xc", "-", "-xnone", "-Wl,--no-as-needed", *options]
    subprocess.run([*command, "-pthread", "-ldl"], input=source, text=True, check=True)
    return path


def run(program, *arguments, input="", **variables):
    inherited = {name: value for name, value in os.environ.items() if not re.search("THREADS|OMP_", name)}
    options = {"capture_output": True, "text": True, "timeout": 60}
    return subprocess.run([program, *arguments], input=input, env=inherited | variables, **options)


def words(program, *arguments, **variables):
    done = run(program, *arguments, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return " ".join(done.stdout.split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("link")


@pytest.fixture(scope="module")
def library(folder):
    return linked(folder / "libtilewright.so")


@pytest.fixture(scope="module")
def library_for_all_sizes(folder):
    return linked(folder / "liball.so", "--all-sizes")


@pytest.fixture(scope="module")
def marking_blas(folder):
    return compiled(folder / "libmarking.so", MARKING_BLAS, "-shared")


@pytest.fixture(scope="module")
def refusing_blas(folder):
    names = [form for name in LEVEL_3 for form in (f"{name}_", f"cblas_{name}")]
    source = "void _exit(int);" + "".join(f"void {name}(void) {{ _exit(77); }}" for name in names)
    return compiled(folder / "librefusing.so", source, "-shared")


@pytest.fixture
def program(tmp_path):
    """`program(body, *libraries)` compiles the body of a `main`."""
    return lambda body, *options: compiled(tmp_path / "program", f"{PRELUDE} int main() {{ {body} }}", *options)


@pytest.mark.parametrize("form", ["fortran", "cblas"])
@pytest.mark.parametrize("letter", "sdcz")
def test_the_reference_testers_pass(library_for_all_sizes, refusing_blas, letter, form, tmp_path, monkeypatch):
    """Valid calls must never reach the BLAS behind ours. Invalid ones must, for the reference BLAS to report them."""
    monkeypatch.chdir(tmp_path)
    tester, name = (
        (f"xblat3{letter}", f"{letter}blat3.in") if form == "fortran" else (f"x{letter}cblat3", f"{letter}in3")
    )
    usual, routines = (REFERENCE / name).read_text(), sum(name[0] == letter for name in LEVEL_3)
    valid = re.sub(r"T( +LOGICAL FLAG, T TO TEST ERROR EXITS)", r"F\1", usual)
    valid = re.sub(r"(?m)^((\d+ ){5})\d+( +VALUES OF N)", r"\g<1>35\3", valid)

    def report(input, *libraries):
        preload = " ".join(map(str, libraries))
        done = run(REFERENCE / tester, input=input, LD_PRELOAD=preload, LD_LIBRARY_PATH=str(REFERENCE))
        return done.returncode, done.stdout + done.stderr + "".join(x.read_text() for x in tmp_path.glob("*.out"))

    assert report(valid, refusing_blas)[0] == 77
    for input, behind in ((valid, [refusing_blas]), (usual, [])):
        status, text = report(input, library_for_all_sizes, *behind)
        assert (status, re.findall(r"FAIL|SUSPECT|\*\*\*", text)) == (0, []), text
        assert len(re.findall("PASSED THE .*COMPUTATIONAL", text)) == routines * (1 if form == "fortran" else 2), text
        assert text.count("PASSED THE TESTS OF ERROR-EXITS") == (0 if behind else routines), text


@pytest.mark.parametrize("letter", "sdcz")
def test_lapacks_tests_of_linear_equations_pass(library_for_all_sizes, letter, tmp_path):
    """For the paths that hold our routines. Behind ours lies a library that ends the tester if it gets a valid call."""
    folder, names = REFERENCE.with_name("lapack"), [name for name in BY_NAME if name not in LEVEL_3]
    source = "void _exit(int);" + "".join(f"void {name}_(void) {{ _exit(77); }}" for name in names)
    refusing = compiled(tmp_path / "librefusing.so", source, "-shared")
    paths = "".join(f"{letter.upper()}{path}\n" for path in ("GE 11", "PO 9", "TR 18", "QR 8"))

    def report(sizes, tests_errors, *libraries):
        count = len(sizes.split())
        input = f"\n{count}\n{sizes}\n{count}\n{sizes}\n2\n1 15\n1\n20\n1\n1\n50\n30.0\nT\nT\n{tests_errors}\n{paths}"
        variables = {"LD_PRELOAD": " ".join(map(str, libraries)), "LD_LIBRARY_PATH": f"{folder}:{REFERENCE}"}
        done = run(folder / f"xlintst{letter}", input=input, **variables)
        return done.returncode, done.stdout + done.stderr

    assert report("5", "F", refusing)[0] == 77
    for sizes, tests_errors, behind in (("0 1 2 5 19 50", "F", [refusing]), ("3", "T", [])):
        status, text = report(sizes, tests_errors, library_for_all_sizes, *behind)
        assert (status, re.findall(r"(?i)fail|\*\*\*", text)) == (0, []), text
        assert text.count("passed the threshold") == 6, text
        assert text.count("passed the tests of the error exits") == (0 if behind else 6), text


def test_only_the_routines_are_exported_and_only_the_c_library_is_needed(library):
    exported = set(words("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split())
    assert {form.format(x) for x in LEVEL_3 for form in ("{}_", "{}_64_", "cblas_{}", "cblas_{}64_")} <= exported
    assert {re.sub("^cblas_|_?(64_)?$", "", name) for name in exported} == set(BY_NAME)
    assert {name for name in exported if "dgesv" in name} == {"dgesv_", "dgesv_64_"}
    dynamic = words("readelf", "--dynamic", library)
    assert "TEXTREL" not in dynamic
    assert set(re.findall(r"Shared library: \[(\w+)", dynamic)) <= {"libc", "libm", "libdl", "libpthread", "ld"}


def test_small_and_invalid_calls_go_to_the_next_blas(program, library, marking_blas):
    body = "puts(multiply(300)); puts(multiply(4)); puts(multiply_as(INVALID, 300));"
    assert words(program(body, library, marking_blas)) == "us them them"


def test_a_name_that_the_next_blas_lacks_is_served_at_every_size(program, library, marking_blas):
    body = "for (int form = CBLAS; form <= CBLAS_64; form++) puts(multiply_as(form, 4)), puts(multiply_as(form, 300));"
    assert words(program(body, "-DWIDE", library, marking_blas)) == "us us us us us us"


def test_the_high_half_of_a_64_bit_integer_counts(program, library):
    body = """
        long one = 1, wide = 1L << 32;
        double a = 2, b = 3, c = 0, alpha = 1, beta = 0;
        dgemm_64_("N", "N", &one, &one, &one, &alpha, &a, &wide, &b, &wide, &beta, &c, &wide);
        cblas_dgemm64_(102, 111, 111, 1, 1, 1, 1, &a, wide, &b, wide, 1, &c, wide);
        printf("%g", c);
    """
    assert words(program(body, library)) == "12"


def test_operands_on_the_callers_stack_keep_their_results(program, library):
    """A thunk handles more stack words than a short call has, and the rest are the caller's variables."""
    body = """
        static int one = 1, eight = 8;
        static double a = 2, alpha = 1;
        double b[8] = {2, 4, 6, 8, 10, 12, 14, 16};
        dtrsm_("L", "L", "N", "N", &one, &eight, &alpha, &a, &one, b, &one);
        for (int i = 0; i < 8; i++) printf("%g ", b[i]);
    """
    assert words(program(body, "-O2", library)) == "1 2 3 4 5 6 7 8"


def test_a_blas_that_was_opened_locally_is_found(library, marking_blas, tmp_path):
    extension = compiled(tmp_path / "extension.so", PRELUDE, "-shared", marking_blas)
    source = f"""
        #include <dlfcn.h>
        #include <stdio.h>
        int main() {{
            void *extension = dlopen("{extension}", RTLD_NOW | RTLD_LOCAL);
            char *(*multiply)(int) = dlsym(extension, "multiply");
            puts(multiply(4)), puts(multiply(300)), puts(dlerror() ? "error" : "quiet");
            dlclose(extension);
            puts(dlopen("{marking_blas}", RTLD_NOW | RTLD_NOLOAD) ? "kept" : "gone");
        }}
    """
    assert words(compiled(tmp_path / "host", source), LD_PRELOAD=str(library)) == "them us quiet kept"


def test_without_another_blas_an_invalid_call_is_reported(program, library):
    done = run(program("puts(multiply_as(INVALID, 4)); puts(multiply(4));", library))
    assert (done.returncode, done.stdout.split()) == (0, ["nobody", "us"])
    assert done.stderr.startswith("tilewright: dgemm_ was given an invalid option")


def test_lapack_is_served_and_without_another_an_invalid_call_ends_the_program(program, library):
    body = """
        int n = 300, one = 1, pivots[300], info = 9;
        long side = n, wide_info = -1;
        static double a[300][300], s[300][300], b[300];
        for (int i = 0; i < n; i++) a[i][n - 1 - i] = 2, s[i][i] = i < 290 ? 4 : -4, b[i] = i;
        dgesv_(&n, &one, a, &n, pivots, b, &n, &info), dpotrf_64_("L", &side, s, &side, &wide_info);
        printf("%d %d %g %ld %g", info, pivots[0], b[0], wide_info, s[7][7]);
        dgesv_(&n, &one, a, &one, pivots, b, &n, &info);
    """
    done = run(program(body, library))
    assert (done.returncode, done.stdout) == (1, "0 300 149.5 291 2")
    assert done.stderr.startswith("tilewright: dgesv_ was given an invalid")


def test_a_call_without_memory_is_passed_on_or_ends_the_program(program, library, marking_blas):
    body = """
        long pages;
        fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages);
        rlim_t limit = pages * getpagesize() + 24 * 600 * 600 + (1 << 20);
        setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit});
        puts(multiply(600));
    """
    assert words(program(body, library, marking_blas)) == "them"
    done = run(program(body, library))
    assert (done.returncode, done.stderr) == (-signal.SIGABRT, "tilewright: dgemm_ ran out of memory\n")


@needs_two_cores
def test_threads_start_late_and_follow_the_variables_and_the_mask(program, library):
    counter = program('printf("%d ", threads()); puts(multiply(600)); printf("%d", threads());', library)
    two = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    for variables, expected in (
        ({}, 2),
        ({"OMP_NUM_THREADS": "1,2"}, 1),
        ({"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "2"}, 2),
        ({"OPENBLAS_NUM_THREADS": "2", "TILEWRIGHT_THREADS": "1"}, 1),
        ({"OPENBLAS_NUM_THREADS": "1", "TILEWRIGHT_THREADS": "many"}, 1),
        ({"TILEWRIGHT_THREADS": "64"}, 2),
    ):
        assert words("taskset", "-c", two, counter, **variables) == f"1 us {expected}", variables
    assert words("taskset", "-c", two.split(",")[0], counter) == "1 us 1"


@needs_two_cores
@pytest.mark.parametrize("binding", ["false", "true"])
def test_a_call_from_a_parallel_region_works_alone(program, library, binding):
    body = """
        #pragma omp parallel num_threads(2)
        puts(multiply(600));
        printf("%d ", threads()), puts(multiply(600)), printf("%d", threads());
    """
    found = words(program(body, "-fopenmp", library), OMP_PROC_BIND=binding, TILEWRIGHT_THREADS="2")
    assert found == "us us 2 us 3"


@needs_two_cores
def test_threads_may_call_at_once_while_another_forks(program, library):
    body = """
        void *work(void *unused) {
            for (int n = 200; n < 230; n++) if (*multiply(n) != 'u') abort();
            return 0;
        }
        pthread_t others[4];
        for (int i = 0; i < 4; i++) pthread_create(others + i, 0, work, 0);
        for (int i = 0, status; i < 8; i++) {
            if (!fork()) _exit(*multiply(400) == 'u' ? threads() : 99);
            wait(&status), printf("%d ", WEXITSTATUS(status));
        }
        for (int i = 0; i < 4; i++) pthread_join(others[i], 0);
    """
    assert words(program(body, library), TILEWRIGHT_THREADS="2") == "2 2 2 2 2 2 2 2"


def test_a_cpu_that_lacks_the_instructions_passes_every_call_on(program, marking_blas, tmp_path):
    if this_processor().instruction_set(None).name != "avx2":
        pytest.skip("needs a CPU with AVX2 and no AVX-512")
    library = linked(tmp_path / "libzen5.so", "float64", "--cpu", "znver5")
    assert "sgemm_" not in words("nm", "--dynamic", library)
    assert words(program("puts(multiply(4)); puts(multiply(300));", library, marking_blas)) == "them them"
    done = run(program("multiply(300);", library))
    assert (done.returncode, "this CPU lacks avx512" in done.stderr) == (-signal.SIGABRT, True)


def test_a_library_is_replaced_whole_or_not_at_all(library, tmp_path):
    (path := tmp_path / "old.so").write_text("old")
    done = link("-o", path, CC="false")
    assert (done.returncode, "false could not link" in done.stderr, path.read_text()) == (2, True, "old")
    with path.open() as in_use:
        assert linked(path).read_bytes() == library.read_bytes()
        assert in_use.read() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["int8"], {}, "no routines for int8"),
        (["-o", "missing/lib.so"], {}, "there is no folder"),
        (["-o", "."], {}, "not a regular file"),
        ([], {"CC": "no-such-compiler"}, "there is no no-such-compiler to link with"),
    ],
)
def test_what_cannot_be_done_is_refused_at_once(arguments, variables, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = link(*arguments, **variables)
    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True), done.stderr
