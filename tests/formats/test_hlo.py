import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo import ADD, RECORDED, module, plan, refusal, run

X = "x = f32[8] parameter(0)\n"


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ("pred[3,5]{1,0}", 15),
        ("c128[3]", 48),
        ("f8e4m3b11fnuz[7]{0}", 7),
        ("s4[7]{0}", 7),
        ("s4[3,3]{1,0:E(4)}", 5),
        ("u2[9]{0:E(2)}", 3),
        ("f32[0,4]{1,0}", 0),
        ("token[]", 0),
        ("f32[]{:T(128)}", 512),
        ("bf16[30,200]{1,0:T(8,128)(2,1)}", 32 * 256 * 2),
        ("bf16[30,200]{0,1:T(8,128)(2,1)}", 128 * 200 * 2),
        ("f32[3,5,7]{2,1,0:T(8,128)}", 3 * 8 * 128 * 4),
        ("f32[5]{0:T(8,128)}", 8 * 128 * 4),
        ("f32[3,5,7]{2,1,0:T(*,8,128)}", 16 * 128 * 4),
        ("s4[9,9]{1,0:T(8,128)(8,1)E(4)}", 16 * 128 // 2),
        ("f32[5]{0:L(16)}", 64),
        ("f32[<=10,3]{1,0}", 120 + 8),
        ("f32[<=10]{0:T(128)M(1024)}", 512 + 1024),
        ("b(f32[6]{0})", 24),
        ("(f32[3], (s8[5], ()))", 16 + 12 + 16 + 5),
    ],
)
def test_sizes(shape, size):
    result = plan(module(f"x = {shape} parameter(0)\ny = s32[] constant(1)\nz = s32[] copy(y)"))
    assert result["argument_size_in_bytes"] == size


def test_old_and_new_spellings_agree():
    new = module(
        """x = f32[64]{0} parameter(0)
        k = f32[] constant(0)
        y = f32[64,64]{1,0} broadcast(x), dimensions={0}
        ROOT z = f32[64]{0} reduce(y, k), dimensions={1}, to_apply=add""",
        ADD,
    )
    old = r"""// saved by hand
HloModule m, entry_computation_layout={(f32[64]{0})->f32[64]{0}}, is_scheduled=true,
  frontend_attributes={note="a \"}\" in a string",mesh={m = #sdy.mesh<["a"=2]>}}
%add.1 (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0) %b = f32[] parameter(1)
  ROOT %c = f32[] add(f32[] %a, f32[] %b) }, execution_thread="main"
ENTRY %main (x: f32[64]) -> f32[64]{0} {
  %x-1.0 = f32[64]{0} parameter(0), sharding={devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}
  %table = f32[2,2]{1,0} constant({ { 1, -inf },
    { nan, 4e-3 } })
  %k = f32[] constant(0), groups=mesh['axis_0'=1] {'axis_0'}, labels=b01f_01io->b01f
  %y = f32[64,64]{1,0} broadcast(f32[64]{0} %x-1.0), dimensions={0}, config={"a":["}",{}]},
     control-predecessors={%k, %table}, frontend_attributes={kernel={

}}
  ROOT %z = f32[64]{0} reduce(f32[64,64]{1,0} %y, /*index=5*/f32[] %k), to_apply=%add.1
}"""
    for text in (new, old):
        assert plan(text)["temp_size_in_bytes"] == 64 * 64 * 4


def test_a_file_as_people_save_it():
    text = gzip.decompress((RECORDED / "cpu_nested_loops.hlo.gz").read_bytes()).decode()
    clean = plan(text)
    for data in (text.encode("utf-16"), text.replace("\n", "\r\n"), text.replace("\n", "\r")):
        assert plan(data) == clean


@pytest.mark.parametrize(
    ("instruction", "platform"),
    [
        ("f32[8] negate(x)", "cpu"),
        ("f32[8]{0:T(128)} negate(x)", "tpu"),
        ("f32[8]{0:S(5)} copy(x)", "gpu"),
        ('f32[8] negate(x), metadata={scheduling_name="y"}', "gpu"),
        ('f32[8] negate(x), backend_config={"operation_queue_id":"0"}', "gpu"),
        ('f32[8] custom-call(x), custom_call_target="__cublas$gemm"', "gpu"),
        ('f32[8]{0:S(5)} custom-call(x), custom_call_target="lapack_sgetrf_ffi"', "cpu"),
    ],
)
def test_the_platform_is_inferred(instruction, platform):
    assert plan(module(f"{X}y = {instruction}"))["platform"] == platform


def sources(text):
    return {
        each["instruction"]: (each["source_file"], each["source_line"], each["source_function"])
        for each in plan(text)["peak"]["buffers"]
    }


@pytest.mark.parametrize("shift", [0, 1])
def test_the_source_is_the_innermost_frame_of_the_users_own(shift):
    tables = f"""FileNames
        1 "/job/tr\\303\\244in.py"
        2 "/venv/site-packages/flax/linear.py"
        FunctionNames
        1 "step"
        2 "dense"
        FileLocations
        1 {{file_name_id=1 function_name_id=1 line=7 end_line=7 column=4}}
        2 {{file_name_id=2 function_name_id=2 line=90}}
        StackFrames
        1 {{file_location_id=1 parent_frame_id={shift}}}
        2 {{file_location_id=2 parent_frame_id={1 + shift}}}
        3 {{file_location_id=2 parent_frame_id={shift}}}
        """
    entry = """a = f32[8] iota(), metadata={stack_frame_id=2}
        b = f32[8] iota(), metadata={stack_frame_id=3}
        c = f32[8] iota(), metadata={stack_frame_id=99}
        d = f32[8] iota(), metadata={op_name="f" source_file="old.py" source_line=3}
        e = f32[8] copy(d)
        f = f32[] custom-call(a, b, c, d, e)"""
    assert sources(module(entry, tables)) == {
        "a": ("/job/träin.py", 7, "step"),
        "b": ("/venv/site-packages/flax/linear.py", 90, "dense"),
        "c": (None, None, None),
        "d": ("old.py", 3, None),
        "e": ("old.py", 3, None),
        "f": ("/job/träin.py", 7, "step"),
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = f32[8] frobnicate(x)", "unknown opcode 'frobnicate'"),
        ("y = f32[8] frobnicate-start(x)", "unknown opcode 'frobnicate-start'"),
        ("y = f33[8] negate(x)", "unknown element type 'f33'"),
        ("y = f32[8]{0:D(C)} negate(x)", "unknown layout field 'D'"),
        ("y = f32[8]{0:#(s32)} negate(x)", "unknown layout field '#'"),
        ("y = f32[8]{0:S(300)} negate(x)", "unknown memory space S(300)"),
        ("y = f32[8]{0:T(0)} negate(x)", "a tile is empty"),
        ("y = f32[8,2]{0,0} negate(x)", "a layout does not list each dimension once"),
        ("y = f32[?] negate(x)", "the dimension '?' has no bound"),
        ("y = f32[-8] negate(x)", "expected a number, not '-8]"),
        ("y = f32[99999999999999999999] iota()", "a number is too large"),
        ("y = f32[8] negate(z)", "the instruction 'z' is not defined before its use"),
        ("y = f32[8] call(x), to_apply=main", "the computation 'main' is not defined before"),
        ("y = f32[8] fusion(x), kind=kNew", "unknown fusion kind 'kNew'"),
        ("y = f32[8] while(x)", "the while 'y' names 0 computations, not 2"),
        ("y = f32[8] bitcast()", "the bitcast 'y' has too few operands"),
        ("y = (f32[9]) tuple(x)", "the shapes of the tuple 'y' do not agree"),
        ("y = f32[8] get-tuple-element(x), index=0", "the shapes of the get-tuple-element 'y'"),
        ("y = f32[8] copy-done(x)", "the shapes of the copy-done 'y' do not agree"),
        ("y = f32[8] negate-start(x)", "a start does not give (operands, result, ...)"),
        ("x = f32[8] iota()", "'x' is defined twice"),
        ("y = f32[8] parameter(2)", "parameter 2 is repeated, or skips a number"),
        ("y = f32[8] custom-call(x), output_to_operand_aliasing={{}: (1, {})}", "an alias names"),
        ("y = f32[8] custom-call(x), output_to_operand_aliasing={{3}: (0, {})}", "an alias names"),
        ('y = f32[8] custom-call(x), custom_call_target="MoveToHost"', "the module is not comp"),
    ],
    ids=lambda text: text[:40],
)
def test_an_error_names_the_construct_and_its_line(line, message):
    assert f"standard input: line 4: {message}" in refusal(module(X + line))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "module @jit_f attributes {mhlo.num_replicas = 1 : i32} {\n}",
            "line 1: this is StableHLO",
        ),
        (module(X).replace("true", "false"), "line 1: the module is not compiled and scheduled"),
        (module(X) * 2, "line 5: a second module begins"),
        (module(X) + "ENTRY other {\n}\n", "line 5: there is a second ENTRY"),
        (module(X, "Payloads\n1 {}\n"), "line 2: unknown construct 'Payloads'"),
        (module(X, "empty {\n}\n"), "line 3: 'empty' has no instructions"),
        (module(f"ROOT {X}ROOT y = f32[] iota()"), "line 4: 'y' is a second ROOT"),
        (module(X) + " " * 99999 + "\0", "the text holds a NUL byte"),
        (
            module(X + "y = f32[9] iota()", header=", input_output_alias={ {}: 0 }"),
            "line 3: parameter 0 aliases an output of another size",
        ),
    ],
    ids=lambda text: text[-30:].strip("\0"),
)
def test_what_is_not_one_compiled_module_is_refused(text, message):
    assert message in refusal(text)


REAL = gzip.decompress((RECORDED / "gpu_state_on_the_host.hlo.gz").read_bytes()).decode().rstrip()


@settings(max_examples=60)
@given(st.integers(len("HloModule"), len(REAL) - 1))
def test_a_module_cut_anywhere_is_refused(length):
    message = refusal(REAL[:length])
    assert "truncated" in message or length < REAL.index("true") + 4, message


@settings(max_examples=60)
@given(st.randoms(use_true_random=False))
def test_a_damaged_module_gets_an_answer_or_an_error(draw):
    words = REAL.split(" ")
    for _ in range(2):
        words[draw.randrange(2, len(words))] = draw.choice(words)
    done = run(" ".join(words), "--time-limit", "0")
    assert "Output size" in done.stdout or ": line " in done.stderr
