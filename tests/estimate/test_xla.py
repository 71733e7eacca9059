"""XLA's rules one at a time, on modules small enough to work out by hand, then all together."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo import ADD, RECORDED, SIZES, assert_agrees, module, plan, refusal

A, N = "f32[1024]", 4096  # An array, and its bytes.
HOST = "f32[1024]{0:S(5)}"
MADE = f"i = s32[] parameter(0)\na = {A} iota()\n"


def arrays(entry, before="", platform="cpu", header=""):
    """How many arrays the temp size comes to, without the tuples' few bytes."""
    result = plan(module(entry, before, header), "--platform", platform)
    return result["temp_size_in_bytes"] // N


def fused(body, parameters=(A,)):
    lines = [f"p{i} = {shape} parameter({i})" for i, shape in enumerate(parameters)]
    return "f {\n" + "\n".join([*lines, body]) + "\n}\n"


@pytest.mark.parametrize(
    ("instruction", "count"),
    [
        (f"{A} negate(a)", 1),
        (f"{A} add(a, a)", 1),
        (f"{A} bitcast(a)", 1),
        (f"{A} opt-barrier(a)", 1),
        (f"{A} sort(a), to_apply=add", 1),
        (f"{A} dynamic-update-slice(a, i, i)", 1),
        (f"{A} scatter(a, i, i), to_apply=add", 1),
        (f"{A} all-reduce-start(a), to_apply=add", 1),
        (f"{A} triangular-solve(i, a)", 1),
        (f"{A} ragged-all-to-all(i, a)", 1),
        (f"{A} collective-permute(i, a, i, i), slice_sizes={{{{1}}}}", 1),
        (f"({A}, s8[]) custom-call(i, a), output_to_operand_aliasing={{{{0}}: (1, {{}})}}", 1),
        (f"{A} copy(a)", 2),
        (f"{A} reverse(a)", 2),
        (f"{A} triangular-solve(a, i)", 2),
        (f"{A} all-reduce(a), to_apply=add", 2),
        (f"{A} collective-permute(a)", 2),
        ("s32[1024] convert(a)", 2),
    ],
)
def test_which_results_take_their_operands_place(instruction, count):
    assert arrays(f"{MADE}b = {instruction}\nz = s8[] custom-call(b)", ADD) == count


def test_an_operand_that_is_read_later_is_not_overwritten():
    assert arrays(f"{MADE}b = {A} negate(a)\nz = s8[] custom-call(a, b)") == 2


SLICED = f"s = f32[4] dynamic-slice(p0, p1)\nu = {A} dynamic-update-slice(p0, s, p1)"


@pytest.mark.parametrize(
    ("kind", "shape", "body", "cpu", "gpu"),
    [
        ("kLoop", A, f"n = {A} negate(p0)\nm = {A} multiply(n, p0)", 1, 1),
        ("kCustom", A, f"n = {A} negate(p0)", 2, 1),
        ("kLoop", A, f"r = {A} reverse(p0)\nm = {A} add(r, p0)", 2, 2),
        ("kLoop", A, f"c = {A} copy(p0)", 1, 2),
        ("kLoop", "s32[2,512]", "c = s32[1024] convert(p0)\nb = s32[2,512] bitcast(c)", 2, 1),
        ("kLoop", A, f"b = s8[1024,4] bitcast-convert(p0)\nc = {A} bitcast-convert(b)", 2, 2),
        ("kLoop", f"({A}, {A})", f"n = {A} negate(p0)\nt = ({A}, {A}) tuple(n, p0)", 2, 3),
        ("kLoop", f"({A}, s32[])", f"n = {A} negate(p0)\nt = ({A}, s32[]) tuple(n, p1)", 1, 1),
        ("kInput", A, f"s = {A} sort(p0)", 2, 1),
        ("kOutput", A, f"d = {A} dot(p1, p1)\ns = {A} add(d, p0)", 1, 1),
        ("kOutput", A, f"d = {A} dot(p0, p1)\ns = {A} add(d, p0)", 2, 2),
        ("kLoop", A, f"b = {A} bitcast(p0)\nu = {A} dynamic-update-slice(b, p1, p1)", 1, 1),
        ("kLoop", A, f"{SLICED}\nb = {A} bitcast(u)", 1, 1),
    ],
)
def test_which_fusions_do(kind, shape, body, cpu, gpu):
    entry = f"{MADE}b = {shape} fusion(a, i), kind={kind}, calls=f\nz = s8[] custom-call(b)"
    before = fused(body, (A, "s32[]"))
    assert (arrays(entry, before), arrays(entry, before, "gpu")) == (cpu, gpu)


def test_a_temporary_uses_an_idle_output_but_never_a_borrowed_argument():
    entry = f"x = {A} parameter(0)\na = {A} reverse(x)\nb = s8[] custom-call(a)\ny = {A} pad(b)"
    assert arrays(entry) == 0
    assert arrays(entry.replace("pad(b)", "pad(a)")) == 1
    assert arrays(entry.replace(f"y = {A}", "y = f32[1023]")) == 1


def test_a_donated_argument_is_free_between_its_last_use_and_its_output():
    entry = f"""x = {A} parameter(0)
        s = s8[] custom-call(x)
        a = {A} pad(s)
        t = s8[] custom-call(a)
        y = {A} pad(t)"""
    header = ", input_output_alias={ {}: (0, {}, must-alias) }"
    result = plan(module(entry, header=header))
    assert [result[name] for name in SIZES[:4]] == [N, N, N, 1]
    assert arrays(entry.replace("custom-call(a)", "custom-call(a, x)"), header=header) == 1


def test_tuples_have_tables():
    entry = f"""{MADE}t = ({A}, s32[]) tuple(a, i)
        y = s8[3] custom-call(t)
        ROOT r = (s8[3], ({A}, s32[])) tuple(y, t)"""
    assert plan(module(entry))["output_size_in_bytes"] == 16 + 3 + 16 + N + 4
    inner = module(f"{MADE}t = ({A}, s32[]) tuple(a, i)\ny = (s8[3]) custom-call(t)")
    for platform, output, temp in (("cpu", 11, N + 16), ("gpu", 11, N + 16), ("tpu", 515, N)):
        result = plan(inner, "--platform", platform)
        assert (result["output_size_in_bytes"], result["temp_size_in_bytes"]) == (output, temp)


@pytest.mark.parametrize(("platform", "size"), [("cpu", 64 + 7), ("gpu", 256 + 7), ("tpu", 519)])
def test_alignment(platform, size):
    text = module("a = s8[9] iota()\nb = s8[7] iota()\nc = s8[1] custom-call(a, b)")
    assert plan(text, "--platform", platform)["temp_size_in_bytes"] == size


STATE = f"({A}, {A})"
LOOP = f"""test {{
    p = {STATE} parameter(0)
    go = pred[] constant(true)
}}
body {{
    p = {STATE} parameter(0)
    kept = {A} get-tuple-element(p), index=0
    old = {A} get-tuple-element(p), index=1
    sum = s8[] custom-call(old)
    work = {A} custom-call(kept, sum)
    seed = s8[] custom-call(work)
    new = {A} pad(seed), metadata={{source_file="loop.py" source_line=5}}
    ROOT t = {STATE} tuple(kept, new)
}}
"""


def test_a_loops_state_is_one_buffer_that_is_free_in_its_gaps():
    entry = f"""x = {A} parameter(0)
        a = {A} iota()
        t = {STATE} tuple(x, a)
        w = {STATE} while(t), body=body, condition=test
        z = s8[] custom-call(w)"""
    assert arrays(entry, LOOP) == 1
    busy = LOOP.replace("(kept, sum)", "(kept, old)")
    assert arrays(entry, busy) == 2
    live = {each["instruction"] for each in plan(module(entry, busy))["peak"]["buffers"]}
    assert {"new", "work"} <= live


def branch(name, work):
    return f"{name} {{\np = {A} parameter(0)\nw = f32[{work}] pad(p)\nr = {A} pad(w)\n}}\n"


@pytest.mark.parametrize(
    "callees", ["branch_computations={one, two}", "false_computation=two, true_computation=one"]
)
def test_branches_share_their_result_and_their_working_memory(callees):
    entry = f"{MADE}c = {A} conditional(i, a, a), {callees}\nz = s8[] custom-call(c)"
    assert arrays(entry, branch("one", 2048) + branch("two", 3072)) == 1 + 3 + 1


def test_each_call_has_its_own_values_and_frees_its_operand_early():
    entry = f"""{MADE}b = {A} call(a), to_apply=one
        c = {A} call(b), to_apply=one
        z = s8[] custom-call(c)"""
    assert arrays(entry, branch("one", 2048)) == 3
    assert arrays(entry.replace("custom-call(c)", "custom-call(b, c)"), branch("one", 2048)) == 4


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (f"({A}, {A}, u32[]) copy-start(a)", "copy-done(s)"),
        (f"({A}, {A}) all-gather-start(a)", "all-gather-done(s)"),
        (f"(({A}, s32[]), {A}) all-gather-start(a, i)", "all-gather-done(s)"),
        (f"({A}, {A}, u32[], u32[]) collective-permute-start(a)", "collective-permute-done(s)"),
        (f"(({A}), {A}) all-to-all-start(a)", "all-to-all-done(s)"),
        (f"(({A}), {A}, u32[]) fusion-start(a), kind=kLoop, calls=f", "fusion-done(s)"),
        (f"(({A}), {A}, u32[]) async-start(a), calls=f", "async-done(s)"),
        (
            f"(({A}), {A}) call-start(a), to_apply=f\nu = (({A}), {A}) call-update(s)",
            "call-done(u)",
        ),
    ],
)
def test_an_asynchronous_operation_holds_its_operand_and_result_until_it_ends(start, end):
    entry = f"{MADE}s = {start}\nbeside = {A} iota()\nd = {A} {end}\nz = s8[] custom-call(d)"
    assert arrays(entry, fused(f"n = {A} negate(p0)")) == 3


def test_and_its_working_memory_unless_it_runs_elsewhere():
    entry = f"""{MADE}s = (({A}), {A}) async-start(a), calls=one
        beside = {A} iota()
        d = {A} async-done(s)
        z = s8[] custom-call(d)"""
    assert arrays(entry, branch("one", 2048)) == 5
    assert arrays(entry, branch("one", 2048)[:-1] + ', execution_thread="host"\n') == 3


def test_sends_and_receives():
    entry = f"""{MADE}k = token[] after-all()
        s = ({A}, u32[], token[]) send(a, k)
        r = ({A}, u32[], token[]) recv(k)
        sent = token[] send-done(s)
        got = ({A}, token[]) recv-done(r)
        z = s8[] custom-call(got)"""
    assert arrays(entry) == 2


def test_the_host_has_its_own_figures_except_on_the_cpu():
    entry = f"""x = {HOST} parameter(0)
        w = {HOST} parameter(1)
        a = f32[3000]{{0:S(5)}} pad(x)
        near = f32[2048]{{0:S(1)}} pad(a)
        y = {HOST} pad(near, w)"""
    text = module(entry, header=", input_output_alias={ {}: (0, {}, may-alias) }")
    expected = {
        "gpu": [0, 0, 0, 2 * N, 2 * N, N, N, 12000],
        "tpu": [0, 0, 0, 0, 2 * N, N, N, 12000],
        "cpu": [2 * N, N, N, 12032 + 2 * N, 0, 0, 0, 0],
    }
    for platform, sizes in expected.items():
        result = plan(text, "--platform", platform)
        assert [result[name] for name in SIZES] == sizes


def test_two_arguments_in_one_buffer_are_refused():
    same = "".join(f"{name} {{\np = {A} parameter(0)\n}}\n" for name in ("one", "two"))
    entry = f"""i = s32[] parameter(0)
        x = {A} parameter(1)
        y = {A} parameter(2)
        c = {A} conditional(i, x, y), branch_computations={{one, two}}"""
    assert "must share memory with another" in refusal(module(entry, same))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(2, 40), st.integers(0, 8)), min_size=1, max_size=30))
def test_the_bound_is_the_most_that_is_live(steps):
    lines, live = [], [0] * len(steps)
    for i, (units, lasts) in enumerate(steps):
        dying = [f"v{k}" for k in range(i) if k + steps[k][1] == i]
        lines.append(f"v{i} = s8[{64 * units}] custom-call({', '.join(dying)})")
        for k in range(i, i + 1 + (lasts if i + lasts < len(steps) else 0)):
            live[k] += 64 * units
    result = plan(module("\n".join([*lines, "z = s8[] iota()"])))
    assert result["lower_bound_bytes"] == result["peak"]["temp_bytes"] == max(live)
    assert result["peak"]["instruction"] == f"v{live.index(max(live))}"


FIGURES = json.loads((RECORDED / "figures.json").read_text())


@pytest.mark.parametrize("name", FIGURES)
def test_recorded_modules_get_xlas_own_figures(name):
    result, xla = plan(RECORDED / f"{name}.hlo.gz"), FIGURES[name]
    assert result["platform"] == name[:3]
    if result["platform"] == "tpu":  # Its own temp size adds padding, which is not modelled.
        assert 0 < result["temp_size_in_bytes"] <= xla["temp_size_in_bytes"]
        xla = {**xla, "temp_size_in_bytes": result["temp_size_in_bytes"]}
    assert_agrees(result, xla, 64 if result["platform"] == "cpu" else 256)
